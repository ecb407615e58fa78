import asyncio
import signal
import threading

import pytest

from rxllm import ErrorInfo, Message, MisuseError, Rates, TextEventTarget, Usage, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.sources import fake_call
from tests.support.bodies import answer, calling
from tests.support.streams import collect, of_type, on
from tests.wires.test_anthropic import OPENING, block, closing


def echo(a: int = 0, b: int = 0):
    return a


def forever(**model):
    return sources.fake(lambda sent: [fake_call("echo", a=len(sent)), Usage(100, 0)], **model)


def ending(model, **options):
    events = collect(pipelines.loop(model, "Hi", tools=[echo], **options))
    return events[-1].reason, len(of_type(events, "step.start")), len(of_type(events, "tool.start"))


def test_results_go_back_to_the_model(server):
    server.answer(calling(("c1", "echo", {"a": 7})), answer("Seven."))
    transcript = (
        pipelines.loop(server.model(), "Hi", system="Be brief.", tools=[echo]).pipe(sinks.transcript()).run()
    )
    assert [message.role for message in transcript] == ["system", "user", "assistant", "tool", "assistant"]
    assert server.requests[1].json["messages"][3] == {"role": "tool", "tool_call_id": "c1", "content": "7"}


@pytest.mark.parametrize(
    ("stop_when", "expected"),
    [
        ((), ("step-limit", 10, 10)),
        (pipelines.step_limit(12), ("step-limit", 12, 12)),
        (pipelines.tool_called("echo"), ("tool-called", 1, 1)),
        (pipelines.tool_called("other"), ("step-limit", 10, 10)),
        ([pipelines.step_limit(50), pipelines.cost_limit(0.25)], ("cost-limit", 3, 3)),
        (pipelines.tool_called("echo") & (lambda state: state.steps == 4 and "four"), ("four", 4, 4)),
    ],
)
def test_stop_conditions(stop_when, expected):
    assert ending(forever(rates=Rates(input=1000, output=0)), stop_when=stop_when) == expected


def test_a_cost_limit_with_no_price_is_no_free_pass():
    assert ending(forever(), stop_when=pipelines.cost_limit(1)) == ("unknown-cost", 1, 1)


A, SAME_AS_A, B = fake_call("echo", a=1, b=2), fake_call("echo", b=2, a=1), fake_call("echo", a=2)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([A, SAME_AS_A, A], ("doom-loop", 3, 2)),
        ([[A, A, A]], ("doom-loop", 1, 2)),
        ([A, B] * 3, ("doom-loop", 6, 5)),
        ([A, A, B, A, A, "Done"], ("stop", 6, 5)),
    ],
)
def test_doom_loops(script, expected):
    assert ending(sources.fake(*script)) == expected


def test_a_hook_can_allow_polling():
    assert ending(sources.fake(A, A, A, A, "Done"), allow_repeat=lambda call: True) == ("stop", 5, 4)


def test_pause_turn_continues(server):
    text = block(0, {"type": "text", "text": "Searching."})
    server.answer(OPENING + text + closing("pause_turn"), OPENING + text + closing())
    assert ending(server.model("anthropic")) == ("stop", 2, 0)
    assert server.requests[1].json["messages"][-1]["role"] == "assistant"


def test_prepare_step_changes_one_step(server):
    def prepare(state):
        if state.steps == 1:
            return {"model": server.model(), "tools": [], "messages": [*state.messages, "Wrap up."]}

    server.answer(answer("Done"))
    transcript = (
        pipelines.loop(forever(), "Hi", tools=[echo], prepare_step=prepare).pipe(sinks.transcript()).run()
    )
    sent = server.requests[0].json
    assert ("tools" in sent, sent["messages"][-1]["content"]) == (False, "Wrap up.")
    assert [message.text for message in transcript] == ["Hi", "", "", "Done"]


def test_a_tool_that_the_transcript_has_removed_does_not_run():
    loop = pipelines.loop(
        sources.fake(A, "Done"), [Message.system(remove_tools=["echo"]), "Hi"], tools=[echo]
    )
    assert of_type(collect(loop), "tool.start") == []


def test_retry_in_each_step_repeats_one_request():
    model = sources.fake(A, ["Wro", ErrorInfo("network", "Reset", retryable=True)], "Right")
    events = collect(pipelines.loop(model, "Hi", tools=[echo], each_step=[ops.retry(delay=0)]))
    assert [message.text for message in events[-1].transcript] == ["Hi", "", "", "Right"]
    assert len(of_type(events, "tool.start")) == 1


def test_a_fallback_gets_the_steps_own_messages_and_tools(server):
    backup = ops.fallback(sources.chat(server.answer(answer("Done")).model(), "Hi"))
    assert ending(sources.fake(A, ErrorInfo("auth", "No")), each_step=[backup]) == ("stop", 3, 1)
    sent = server.requests[0].json
    assert ([message["role"] for message in sent["messages"]], len(sent["tools"])) == (
        ["user", "assistant", "tool"],
        1,
    )


@pytest.mark.parametrize("at", ["step.start", "tool-call.delta", "content.end", "step.end", "tool.start"])
def test_after_a_cancellation_no_request_is_made_and_every_call_has_its_result(at):
    cancel = threading.Event()
    loop = pipelines.loop(forever(), "Hi", tools=[echo])
    events = collect(loop.pipe(ops.cancel_on(cancel), on(at, lambda _: cancel.set())))
    calls = [call.id for message in events[-1].transcript for call in message.tool_calls]
    results = [result for message in events[-1].transcript for result in message.tool_results]
    assert (events[-1].reason, len(of_type(events, "step.start"))) == ("cancelled", 1)
    assert [result.call_id for result in results] == calls
    assert [result.content for result in results if not result.is_error] == ["1"] * (at == "tool.start")


def test_take_until_compaction_lets_slow_tools_finish_even_behind_a_slow_listener():
    async def slow():
        await asyncio.sleep(0.05)
        return "done"

    target = TextEventTarget()
    target.on("*", lambda _: asyncio.sleep(0.001))
    loop = pipelines.loop(sources.fake([fake_call("slow"), Usage(900, 1)]), "Hi", tools=[slow], grace=0)
    events = collect(loop.pipe(ops.with_event_target(target), ops.take_until_compaction(context_window=1000)))
    assert (events[-1].reason, events[-2].content.content, len(of_type(events, "step.end"))) == (
        "compaction",
        "done",
        1,
    )


def test_a_failure_ends_the_loop_and_keeps_the_history():
    loop = pipelines.loop(sources.fake(A, ["Part", ErrorInfo("auth", "No")]), "Hi", tools=[echo])
    last = collect(loop)[-1]
    assert (last.reason, last.detail, [message.text for message in last.transcript]) == (
        "failed",
        "No",
        ["Hi", "", "", "Part"],
    )


def test_mistakes_raise_at_once():
    with pytest.raises(MisuseError, match="step_limit"):
        pipelines.loop(forever(), "Hi", stop_when=5)
    with pytest.raises(MisuseError, match="'before_tool'"):
        pipelines.loop(forever(), "Hi", before_tools=print)


def test_a_new_system_prompt_replaces_the_last():
    transcript = [Message.system("Mine.")]
    for day in ("Monday", "Tuesday"):
        transcript = (
            pipelines.loop(sources.fake("Hi"), [*transcript, "Hi"], system=day).pipe(sinks.transcript()).run()
        )
    assert transcript.system == "Tuesday\n\nMine."


def test_a_timeout_between_steps_fails_the_loop_even_while_prepare_step_waits():
    async def prepare(state):
        if state.steps:
            await asyncio.Event().wait()

    events = collect(
        pipelines.loop(forever(), "Hi", tools=[echo], prepare_step=prepare).pipe(ops.timeout(total=0.5))
    )
    assert (events[-2].error.kind, events[-2].sent, len(events[-1].transcript)) == ("timeout", False, 3)


def test_ctrl_c_keeps_the_transcript():
    def echo(a: int):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return a

    with pytest.raises(KeyboardInterrupt) as raised:
        pipelines.loop(forever(delay=0.05), "Hi", tools=[echo]).pipe(sinks.transcript()).run()
    assert raised.value.partial[2].tool_results[0].content == "1"
