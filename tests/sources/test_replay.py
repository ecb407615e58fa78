import asyncio
from pathlib import Path

import pytest
import reactivex
from msgspec.structs import replace
from reactivex.subject import Subject

from rxllm import ErrorInfo, MisuseError, Timeouts, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.sources.recorded import recorded
from rxllm.sources.replay import replay
from rxllm.transport.recording import playback
from tests.support.bodies import answer, calling, chunk, error, words
from tests.support.server import Answer
from tests.support.streams import acollect, collect, of_type, on, result, split, untimed

VERSION_1 = Path(__file__).parents[1] / "transport/recording" / "version-1.jsonl"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def comparable(events):
    """A recording holds neither the prompt nor the clock's readings."""
    events = [
        replace(event, input=None) if event.type == "step.start" else event for event in untimed(events)
    ]
    return [
        replace(event, message=replace(event.message, fingerprint=None), retry_in=None)
        if event.type == "step.end"
        else event
        for event in events
    ]


@pytest.mark.parametrize(
    ("answers", "statuses"),
    [
        ([Answer(split(answer("Grüß ", "😀"), 7))], ["completed"]),
        ([calling(("c1", "add", {"a": 1}))], ["completed"]),
        ([Answer(words("Hi") + chunk("stop").rstrip())], ["completed"]),
        ([Answer(error("Busy."), 503, {"retry-after": "0"}), answer("Hi")], ["failed", "completed"]),
        ([Answer(b"", 302, {"location": "/elsewhere"})], ["failed"]),
        ([words("Hi")], ["failed"]),
        ([Answer(words("Hi"), then="close")], ["failed"]),
        ([Answer(words("Hi"), then="stall")], ["failed"]),
        ([Answer(status=None, then="stall")], ["failed"]),
    ],
    ids=["text", "call", "unterminated", "retried", "redirect", "ended", "cut", "silent", "no-headers"],
)
def test_a_replay_gives_the_events_of_the_run(server, path, answers, statuses):
    timeouts = Timeouts(first_output=0.5, silence=0.3) if getattr(answers[0], "then", "") == "stall" else None
    live = collect(sources.chat(server.answer(*answers).model(), "?", record=path, timeouts=timeouts))
    assert [end.status for end in of_type(live, "step.end")] == statuses
    assert comparable(collect(replay(path, speed=None))) == comparable(live)


def test_a_stopped_step_replays_as_cancelled(server, path):
    stop = Subject()
    source = sources.chat(server.answer(Answer(words("Hi"), then="stall")).model(), "?", record=path)
    live = collect(source.pipe(ops.cancel_on(stop), on("text.delta", stop.on_next)))
    assert live[-1].status == "cancelled"
    assert comparable(collect(replay(path, speed=None))) == comparable(live)
    assert result(sources.chat(recorded(path, speed=None), "?")).error.kind == "truncated-stream"


@pytest.mark.parametrize(
    ("speed", "times"), [(1, [0.25, 2, 3.5, 4]), (2, [0.125, 1, 1.75, 2]), (None, [0] * 4)]
)
async def test_speed_scales_every_wait(speed, times, monkeypatch):
    now, sleep = [0], asyncio.sleep

    async def skip(*futures, timeout):
        now[0] += timeout
        await sleep(0)

    monkeypatch.setattr(playback, "monotonic", lambda: now[0])
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: skip(timeout=seconds))
    monkeypatch.setattr(asyncio, "wait", skip)
    events = sinks.iterate(
        replay(VERSION_1, speed=speed).pipe(reactivex.operators.map(lambda e: (e, now[0])))
    )
    assert [at async for event, at in events if event.type in ("text.delta", "step.end")] == times


async def test_a_stop_ends_the_wait_between_steps(path):
    path.write_text(VERSION_1.read_text().replace('"id": 1, "at": 1.0', '"id": 1, "at": 1e9'))
    stop, soon = Subject(), asyncio.get_running_loop().call_soon
    source = replay(path, speed=100).pipe(
        ops.cancel_on(stop), on("step.end", lambda e: soon(stop.on_next, e))
    )
    assert [end.status for end in of_type(await acollect(source), "step.end")] == ["failed", "cancelled"]


def test_a_loop_is_one_file_and_runs_its_tools_again_from_it(server, path):
    ran = []

    def add(a: int, b: int):
        """Adds."""
        ran.append((a, b))
        return a + b + len(ran)  # not the same twice, so the next request differs from the recorded one

    busy = Answer(error("Busy."), 503, {"retry-after": "0"})
    server.answer(calling(("c1", "add", {"a": 1, "b": 2})), busy, answer("Done."))
    live = collect(pipelines.loop(server.model(), "?", tools=[add], record=path))
    ends = comparable(of_type(live, "step.end"))
    assert [end.status for end in ends] == ["completed", "failed", "completed"]
    assert comparable(of_type(collect(replay(path, speed=None)), "step.end")) == ends
    again = pipelines.loop(recorded(path, speed=None), "?", tools=[add])
    for _ in range(2):
        assert comparable(of_type(collect(again), "step.end")) == ends
    assert (ran, len(server.requests)) == ([(1, 2)] * 3, 3)


def test_a_recorded_model_gives_each_request_its_own_answer(path):
    model = sources.fake(lambda sent: sent[-1].text.upper())
    list(sinks.iterate(reactivex.concat(*(sources.chat(model, word, record=path) for word in "abc"))))
    again = recorded(path, speed=None)
    assert [result(sources.chat(again, word)).message.text for word in "cabca"] == list("CABCA")


def test_changed_requests_get_the_answers_in_order_until_there_are_none(path):
    model = sources.fake("One", "Two")
    list(sinks.iterate(reactivex.concat(*(sources.chat(model, word, record=path) for word in "ab"))))
    again = recorded(path, speed=None)
    ends = [result(sources.chat(again, word)) for word in "xyzx"]
    assert [end.message.text for end in ends] == ["One", "Two", "", "One"]
    assert ends[2].error.message == "The recording has no answer left for this request."


def test_a_recorded_model_fails_and_is_retried_on_every_run():
    source = sources.chat(recorded(VERSION_1, speed=None), "?")
    for _ in range(2):
        assert [end.message.text for end in of_type(collect(source), "step.end")] == ["", "Grüß Café"]


def test_a_recording_of_several_models_needs_a_choice(path):
    down, up = sources.fake(ErrorInfo("auth", "No."), id="down"), sources.fake("Hi", id="up")
    result(sources.chat(down, "?", record=path).pipe(ops.fallback(sources.chat(up, "?", record=path))))
    with pytest.raises(MisuseError, match="Pick one with model=: fake/down, fake/up"):
        recorded(path)
    with pytest.raises(MisuseError, match="Did you mean 'fake/up'"):
        recorded(path, model="fake/upp")
    assert result(sources.chat(recorded(path, speed=None, model="fake/up"), "?")).message.text == "Hi"


@pytest.mark.parametrize("source", [replay, recorded])
def test_mistakes_raise_at_once(source, path):
    with pytest.raises(FileNotFoundError):
        source(path)
    for speed in (0, -1, "fast", float("nan")):
        with pytest.raises(MisuseError, match="speed is a positive number"):
            source(VERSION_1, speed=speed)
