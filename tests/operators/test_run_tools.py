import asyncio
import threading

import pytest
import reactivex

from rxllm import Answer, Deny, Image, MisuseError, Rewrite, Tool, ToolCall, pipelines, sinks, sources, tool
from rxllm import operators as ops
from rxllm.sources import fake_call
from tests.support import server as http
from tests.support.streams import acollect, collect, of_type, on
from tests.wires.test_anthropic import OPENING, TOOL, block, closing


def running(calls, tools, **options):
    return sources.chat(sources.fake(calls), "Hi").pipe(ops.run_tools(tools, **options))


def results(events):
    parts = [event.content for event in of_type(events, "content.end")]
    return [(part.is_error, part.content) for part in parts if part.type == "tool-result"]


def double(n: int):
    return n * 2


def test_a_call_starts_while_the_stream_goes_on_and_its_result_follows_the_step(server):
    ran = threading.Event()
    server.answer(
        http.Answer([OPENING + block(0, TOOL, {"partial_json": '{"x":1}'}), ran, closing("tool_use")])
    )
    source = sources.chat(server.model("anthropic"), "Hi").pipe(
        ops.run_tools([tool(lambda x: ran.set(), name="f")])
    )
    types = [event.type for event in collect(source) if event.type != "tool.end"]
    assert types[-5:] == ["content.end", "tool.start", "step.end", "content.start", "content.end"]


def test_a_step_in_which_a_tool_has_started_is_not_retried(server):
    server.answer(
        http.Answer(OPENING + block(0, TOOL | {"name": "double"}, {"partial_json": '{"n":1}'}), then="close")
    )
    events = collect(
        sources.chat(server.model("anthropic"), "Hi").pipe(ops.retry(delay=0), ops.run_tools([double]))
    )
    assert (results(events), len(server.requests)) == ([(False, "2")], 1)


async def test_calls_run_together_and_answer_in_call_order():
    second_ran = threading.Event()

    def first():
        return second_ran.wait(5), threading.current_thread() is not threading.main_thread()

    async def second():
        second_ran.set()
        return {"a": 1}

    events = await acollect(running([fake_call("first"), fake_call("second")], [first, second]))
    assert results(events) == [(False, "[true,true]"), (False, '{"a":1}')]


@pytest.mark.parametrize(
    ("options", "expected"), [({}, "((()))[](())"), ({"max_concurrency": 1}, "()()()[]()()")]
)
def test_the_limit_and_sequential_tools(options, expected):
    log = []

    async def work(n: int, marks: str = "()"):
        log.append(marks[0])
        for _ in range(20):
            await asyncio.sleep(0)
        log.append(marks[1])

    calls = [fake_call("alone", n=n, marks="[]") if n == 3 else fake_call("work", n=n) for n in range(6)]
    collect(running(calls, [work, Tool(work, name="alone", sequential=True)], **options))
    assert "".join(log) == expected


def test_whatever_goes_wrong_is_an_error_result():
    ran = []

    def broken():
        raise SystemExit("Gave up")

    @tool(timeout=0.01)
    async def slow():
        await asyncio.Event().wait()

    calls = [
        fake_call("dubble"),
        fake_call("note", n="x"),
        ToolCall("", "note", None, '{"n": 1'),
        fake_call("broken"),
        fake_call("slow"),
    ]

    def note(n: int):
        ran.append(n)

    answers = results(collect(running(calls, [double, note, broken, slow])))
    expected = [
        "Did you mean 'double'",
        "$.n",
        "not valid JSON",
        "SystemExit: Gave up",
        "timed out after 0.01 s",
    ]
    assert [(failed, why in text) for (failed, text), why in zip(answers, expected, strict=True)] == [
        (True, True)
    ] * 5
    assert ran == []


def test_generators_report_progress():
    def steps():
        yield 1
        yield 2
        return "returned"

    async def async_steps():
        yield 3
        yield "last"

    events = collect(
        running([fake_call("steps"), fake_call("async_steps")], [steps, async_steps], max_concurrency=1)
    )
    assert [event.value for event in of_type(events, "tool.progress")] == [1, 2, 3, "last"]
    assert results(events) == [(False, "returned"), (False, "last")]


def test_an_image_is_attached():
    def look():
        return ["Here.", Image(b"x", "image/png")]

    part = collect(running([fake_call("look")], [look]))[-1].content
    assert (part.content, part.attachments) == ("Here.", (Image(b"x", "image/png"),))


def test_hooks():
    async def before(call):
        return [None, Deny("Too big."), Rewrite({"n": 50}), Answer("Known."), False, Rewrite({})][
            call.arguments["n"]
        ]

    def after(call, result):
        return f"<{result.content}>" if result.content == "0" else None

    calls = [fake_call("double", n=str(n)) for n in range(6)]
    events = collect(running(calls, [double], before_tool=before, after_tool=after))
    *answers, (invalid, _) = results(events)
    assert answers == [
        (False, "<0>"),
        (False, "The call was denied. Too big."),
        (False, "100"),
        (False, "Known."),
        (False, "The call was denied."),
    ]
    assert (invalid, len(of_type(events, "tool.start"))) == (True, 2)
    assert of_type(events, "step.end")[0].message.tool_calls[2].arguments == {"n": "2"}


def test_a_hook_that_raises_runs_nothing_and_is_raised_after_the_results():
    events = []
    with pytest.raises(ZeroDivisionError):
        events.extend(
            sinks.iterate(running([fake_call("double", n=1)], [double], before_tool=lambda _: 1 / 0))
        )
    assert (of_type(events, "tool.start"), results(events)[0][0]) == ([], True)


async def test_each_call_is_awaitable():
    states, runs = [], []
    source = running([fake_call("double", n=2)], [double], on_call=runs.append)
    await acollect(
        source.pipe(
            *(on(type, lambda _: states.append(runs[0].state)) for type in ("tool-call.delta", "tool.start"))
        )
    )
    assert (states, (await runs[0]).content, runs[0].state) == (["pending", "running"], "4", "done")


async def test_on_cancellation_every_call_says_what_happened():
    cancel, release = asyncio.Event(), threading.Event()

    async def within_grace():
        await cancel.wait()
        return "Finished."

    async def endless():
        await asyncio.Event().wait()

    def blocked():
        release.wait(5)

    calls = [fake_call(name) for name in ("within_grace", "endless", "blocked", "alone")]
    tools = [within_grace, endless, blocked, Tool(blocked, name="alone", sequential=True)]
    third_started = on("tool.start", lambda event: event.call_id.endswith("2") and cancel.set())
    events = await acollect(running(calls, tools, grace=0.05).pipe(ops.cancel_on(cancel), third_started))
    release.set()
    assert results(events) == [
        (False, "Finished."),
        (True, "The tool was cancelled while running. It may have done part of its work."),
        (True, "The tool was cancelled while running. It could not be stopped, and may still finish."),
        (True, "The call was cancelled before it started, and did nothing."),
    ]
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_an_id_repeated_in_a_later_step_is_a_new_call():
    step = sources.chat(sources.fake(ToolCall("call_0", "double", {"n": 1})), "Hi")
    events = collect(reactivex.concat(step, step).pipe(ops.run_tools([double])))
    first, second = (event.call_id for event in of_type(events, "tool.start"))
    assert (first, second != first, results(events)) == ("call_0", True, [(False, "2")] * 2)


def test_running_tools_twice_is_refused():
    call = fake_call("double", n=1)
    for source in (pipelines.loop(sources.fake(call), "Hi", tools=[double]), running(call, [double])):
        for between in ([], [ops.broadcast()]):
            with pytest.raises(MisuseError, match="would run twice"):
                collect(source.pipe(*between, ops.run_tools([double])))


def test_a_retry_before_a_broadcast_does_not_repeat_a_whole_call(server):
    server.answer(http.Answer(OPENING + block(0, TOOL, {"partial_json": '{"n":1}'}), then="close"))
    collect(sources.chat(server.model("anthropic"), "Hi").pipe(ops.retry(delay=0), ops.broadcast()))
    assert len(server.requests) == 1


@pytest.mark.parametrize("hook", ["before_tool", "after_tool"])
async def test_a_hook_that_waits_does_not_defeat_a_cancellation(hook):
    cancel, release = threading.Event(), threading.Event()

    def ask_a_person(call):
        cancel.set()
        release.wait(5)

    async def wait_for_ever(call, result):
        cancel.set()
        await asyncio.Event().wait()

    options = {hook: ask_a_person if hook == "before_tool" else wait_for_ever}
    source = running([fake_call("double", n=1)], [double], grace=0, **options)
    [(failed, _)] = results(await acollect(source.pipe(ops.cancel_on(cancel))))
    release.set()
    assert failed


def test_a_sequential_tool_does_not_start_beside_one_that_timed_out():
    release = threading.Event()
    stuck = Tool(lambda n: release.wait(5), name="stuck", sequential=True, timeout=0.01)
    first, second = results(collect(running([fake_call("stuck", n=n) for n in (1, 2)], [stuck], grace=0)))
    release.set()
    assert ("timed out after" in first[1], "was not run" in second[1]) == (True, True)
