import asyncio
from itertools import chain, repeat

import pytest
import reactivex as rx
from hypothesis import given
from reactivex.subject import Subject

from rxllm import ErrorInfo, MisuseError, Reasoning, ToolResult, pipelines, sources
from rxllm import operators as ops
from rxllm.operators import judging
from rxllm.protocol.events import LoopEnd, ToolEnd, ToolEvent, ToolStart, whole_part
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Transcript
from tests.operators.text_streams import assembled, cut_texts, deltas_of, saying, through
from tests.support import bodies
from tests.support.streams import acollect, collect, decoding, model_answering, of_type, result

BLOCKED = ("incomplete", "content-filter")


async def is_good(text):
    await asyncio.sleep(0)
    return "BAD" not in text


def asking(*replies, **options):
    return sources.chat(sources.fake(*replies), "Hi", **options)


@given(cut_texts("a", "BAD", ". ", " ", "\n"))
def test_the_cuts_do_not_matter(deltas):
    text = "".join(deltas)
    events, whole = (through(ops.guard(is_good), assembled(*each)) for each in (deltas, [text]))
    assert events[:-1] == whole[:-1]
    assert "BAD" not in repr(events)
    assert events[-1].status == "incomplete" if "BAD" in text else events[-1].message.text == text


async def test_checks_run_side_by_side_and_their_text_leaves_in_order():
    last_began = asyncio.Event()

    async def check(text):
        if text == "Three.":
            last_began.set()
        return await last_began.wait()

    events = await acollect(asking("One. Two. Three.").pipe(ops.guard(check)))
    assert deltas_of(events) == ["One. ", "Two. ", "Three."]


def test_a_block_closes_an_endless_request():
    model = model_answering(chain([bodies.words("Good. BAD. ")], repeat(bodies.words("More. "))))
    end = result(sources.chat(model, "Hi").pipe(ops.guard(is_good)))
    assert (end.status, end.reason, end.message.text) == (*BLOCKED, "Good. ")


@pytest.mark.parametrize("by", ["word", "sentence", "whole"])
@pytest.mark.parametrize(
    "reply",
    [
        [Reasoning("BAD"), "Good."],
        [sources.fake_call("f", a="BAD")],
        ["BAD", ErrorInfo("network", "Reset.", retryable=True)],
        "x" * 398 + " BAD",
    ],
)
def test_no_unjudged_text_reaches_any_event(by, reply):
    events = collect(asking(reply, include_raw=True).pipe(ops.retry(delay=0), ops.guard(is_good, by)))
    assert "BAD" not in repr(events)
    assert (events[-1].status, events[-1].reason) == BLOCKED


async def raises(text):
    raise KeyError


async def hangs(text):
    await asyncio.Event().wait()


async def answers_with_a_report(text):
    return {"flagged": True}


@pytest.mark.parametrize("check", [raises, hangs, answers_with_a_report])
def test_a_check_that_goes_wrong_blocks(check, caplog):
    end = result(asking("Good.").pipe(ops.guard(check, timeout=0.001)))
    assert (end.status, end.reason, end.message.text) == (*BLOCKED, "")
    assert "ops.guard" in caplog.text


def test_the_whole_is_judged_once_and_dropped_output_is_still_billed():
    seen = []
    source = decoding(bodies.words("One. ", "Two."))  # it breaks off, so its usage is estimated
    end = result(source.pipe(ops.guard(lambda text: bool(seen.append(text)), "whole")))
    assert (seen, end.message.content, end.usage.output_tokens) == (["One. Two."], (), 3)


@pytest.mark.parametrize(("question", "answer"), [("Good?", "Yes."), ("BAD?", "")])
async def test_the_input_is_judged_beside_the_request(question, answer):
    sent = asyncio.Event()

    async def check(text):
        return await sent.wait() and text == "Good?"

    model = sources.fake(lambda _: sent.set() or "Yes.")
    source = sources.chat(model, ["Earlier.", Message.assistant("Hm."), question])
    assert (await acollect(source.pipe(ops.guard(check, "input"))))[-1].message.text == answer


def test_an_input_that_is_not_known_cannot_be_judged():
    with pytest.raises(MisuseError, match="knows its input"):
        result(saying("a").pipe(ops.guard(is_good, "input")))


@pytest.mark.parametrize("inside", [True, False])
def test_a_block_ends_a_loop(inside):
    ran = []

    def save(text: str):
        ran.append(text)

    model, guard = sources.fake(["Good. BAD.", sources.fake_call("save", text="x")]), ops.guard(is_good)
    loop = pipelines.loop(model, "Hi", tools=[save], each_step=[guard] * inside)
    events = collect(loop if inside else loop.pipe(guard))
    assert "BAD" not in repr(events)
    assert (events[-1].reason, events[-1].transcript[-1].text) == ("content-filter", "Good. ")
    assert not (inside and ran)


def test_the_text_of_a_sub_agent_is_judged_too():
    answer = ToolResult("c1", "Good. BAD.")
    events = [
        *collect(decoding(bodies.calling(("c1", "f", {})))),
        ToolStart("c1"),
        *(ToolEvent("c1", event) for event in assembled("Good. BAD.")),
        ToolEnd("c1", "f", 1),
        *whole_part(0, answer),
        *assembled("It said BAD."),
        LoopEnd("stop", transcript=Transcript((Message.tool(answer),))),
    ]
    shown = through(ops.guard(is_good), events)
    assert "BAD" not in repr(shown)
    assert of_type(shown, "tool.event")[-1].event.message.text == "Good. "
    assert shown[-1].reason == "content-filter"


def test_a_cancellation_does_not_wait_for_a_slow_check(monkeypatch):
    monkeypatch.setattr(judging, "_SECONDS_AFTER_A_STOP", 0)
    signal = Subject()

    async def check(text):
        signal.on_next(None)
        await hangs(text)

    end = result(rx.from_iterable(assembled("Good.")).pipe(ops.guard(check), ops.cancel_on(signal)))
    assert (end.status, end.message.text) == ("cancelled", "")


def test_only_so_many_checks_run_at_once():
    running, most = set(), []

    async def check(text):
        running.add(text)
        most.append(len(running))
        await asyncio.sleep(0)
        running.discard(text)
        return True

    text = "".join(f"Number {number}. " for number in range(200))
    assert result(saying(text).pipe(ops.guard(check))).message.text == text
    assert max(most) == 16
