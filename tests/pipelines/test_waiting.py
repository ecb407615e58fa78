"""Calls that wait: for approval, or for a client's answer."""

import pytest
import reactivex
from reactivex.subject import Subject

from rxllm import (
    Answer,
    Defer,
    Deny,
    Message,
    MisuseError,
    Rewrite,
    ToolCall,
    ToolContext,
    ToolSpec,
    Transcript,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from rxllm.sources import fake_call
from tests.support.streams import collect, of_type, on

LOCATE = ToolSpec("locate", "Asks the browser.", {"type": "object"})


class Shop:
    def __init__(self):
        self.refunds = []


@tool(approval=True)
def refund(order: int, context: ToolContext[Shop]) -> str:
    context.value.refunds.append((order, context.call_id))
    return f"Refunded {order}."


def status(order: int) -> str:
    return "Shipped."


def script(*calls):
    """It makes the calls, and then repeats the results that it is sent."""

    def reply(sent):
        results = [result.content for message in sent for result in message.tool_results]
        return " | ".join(results) if results else list(calls)

    return sources.fake(reply)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def agent(shop):
    model = script(fake_call("refund", order="12"), fake_call("status", order=12))
    return lambda input, **options: pipelines.loop(
        model, input, **{"tools": [refund, status]} | options, context=shop
    )


def test_the_other_calls_run_and_the_loop_ends_as_waiting(agent, shop):
    events = collect(agent("Refund it."))
    end = events[-1]
    assert (end.reason, [(call.name, call.arguments) for call in end.pending]) == (
        "waiting",
        [("refund", {"order": 12})],
    )
    assert ([result.content for result in end.transcript[-1].tool_results], shop.refunds) == (
        ["Shipped."],
        [],
    )
    assert [event.reason for event in of_type(events, "tool.waiting")] == ["approval"]
    message = agent("Refund it.").pipe(sinks.final_message()).run()
    assert (message.status, message.reason) == ("incomplete", "waiting")


@pytest.mark.parametrize(
    ("decision", "told", "refunded"),
    [
        (True, "Refunded 12.", [12]),
        (Rewrite({"order": "13"}), "Refunded 13.", [13]),
        (False, "The call was denied.", []),
        (Deny("Too late."), "The call was denied. Too late.", []),
        (Answer("Done by hand."), "Done by hand.", []),
    ],
)
def test_a_decision_resumes_a_saved_transcript(agent, shop, decision, told, refunded):
    first = agent("Refund it.").run()
    saved, id = Transcript.from_json(first.transcript.to_json()), first.pending[0].id
    resumed = agent(saved, decisions={id: decision})
    end = collect(resumed)[-1]
    assert (end.reason, end.pending, end.transcript[-1].text) == ("stop", (), f"{told} | Shipped.")
    assert shop.refunds == [(order, id) for order in refunded]
    assert [message.role for message in end.transcript] == ["user", "assistant", "tool", "assistant"]
    assert not any(result.is_error for result in end.transcript[2].tool_results)
    assert not end.transcript[1].waiting


def test_the_sink_gives_the_same_transcript_without_loop_end(agent):
    first = collect(agent("Refund it."))
    second = collect(agent(first[-1].transcript, decisions={first[-1].pending[0].id: True}))
    for events in (first, second):
        folded = reactivex.from_iterable(events[:-1]).pipe(sinks.transcript()).run()
        assert folded == events[-1].transcript


def test_with_no_decision_it_goes_on_waiting_and_asks_nothing(agent):
    first = agent("Refund it.").run()
    events = collect(agent(first.transcript))
    assert [start.purpose for start in of_type(events, "step.start")] == ["resume"]
    assert (events[-1].reason, events[-1].pending, events[-1].transcript) == (
        "waiting",
        first.pending,
        first.transcript,
    )


def test_calls_may_be_decided_one_at_a_time(shop):
    model = script(fake_call("refund", order=1), fake_call("refund", order=2))
    end = pipelines.loop(model, "Both.", tools=[refund], context=shop).run()
    for left in (1, 0):
        decisions = {end.pending[-1].id: True}
        end = collect(
            pipelines.loop(model, end.transcript, tools=[refund], context=shop, decisions=decisions)
        )[-1]
        assert len(end.pending) == left
    assert end.transcript[-1].text == "Refunded 1. | Refunded 2."


def test_a_new_message_denies_what_waits_and_says_so(agent, shop):
    end = collect(agent(agent("Refund it.").run().transcript + "No, wait."))[-1]
    assert [message.role for message in end.transcript] == ["user", "assistant", "tool", "user", "assistant"]
    denial = end.transcript[2].tool_results[0]
    assert (denial.denied, "new message" in denial.content, shop.refunds) == (True, True, [])


def test_a_mistake_in_the_decisions_runs_nothing(agent, shop):
    first = agent("Refund it.").run()
    id = first.pending[0].id
    with pytest.raises(MisuseError, match=f"No call with the id 'other'.*{id}"):
        agent(first.transcript, decisions={id: True, "other": True}).run()
    with pytest.raises(MisuseError, match="not among the tools"):
        agent(first.transcript, decisions={id: True}, tools=[status]).run()
    with pytest.raises(MisuseError, match="A decision is"):
        agent(first.transcript, decisions={id: "yes"})
    assert shop.refunds == []
    done = agent(first.transcript, decisions={id: True}).run()
    with pytest.raises(MisuseError, match="decided already"):
        agent(done.transcript, decisions={id: True}).run()


def test_a_clients_tool_waits_for_an_answer():
    model = script(fake_call("locate"))
    first = pipelines.loop(model, "Where?", tools=[LOCATE]).run()

    def resume(decision):
        return pipelines.loop(
            model, first.transcript, tools=[LOCATE], decisions={first.pending[0].id: decision}
        )

    assert resume(Answer({"city": "Orla"})).run().transcript[-1].text == '{"city":"Orla"}'
    with pytest.raises(MisuseError, match="needs an Answer"):
        resume(True).run()


def test_a_predicate_or_a_hook_decides_what_waits():
    large = tool(status, approval=lambda call: call.arguments["order"] > 5)
    model = script(*(fake_call("status", order=order) for order in (1, 2, 9)))
    hook = lambda call: Defer() if call.arguments["order"] == 2 else True  # noqa: E731
    end = pipelines.loop(model, "Go.", tools=[large], before_tool=hook).run()
    assert [call.arguments["order"] for call in end.pending] == [2, 9]
    decisions = {call.id: True for call in end.pending}
    assert (
        pipelines.loop(model, end.transcript, tools=[large], before_tool=hook, decisions=decisions)
        .run()
        .reason
        == "stop"
    )


def test_what_was_approved_is_what_runs(agent, shop):
    hook = lambda call: Rewrite({"order": call.arguments["order"] + 1})  # noqa: E731
    first = agent("Refund it.", before_tool=hook).run()
    agent(first.transcript, decisions={first.pending[0].id: True}, before_tool=hook).run()
    assert first.pending[0].arguments["order"] == shop.refunds[0][0] == 13


def test_a_call_from_elsewhere_runs_only_by_decision_and_past_the_hook(agent, shop):
    foreign = ["Refund it.", Message.assistant(ToolCall("c", "refund", {"order": 4}, '{"order": 4}'))]
    assert "may have run" in agent(foreign).run().transcript[-1].text
    assert (
        "denied"
        in agent(foreign, decisions={"c": True}, before_tool=lambda _: False).run().transcript[-1].text
    )
    assert shop.refunds == []
    assert agent(foreign, decisions={"c": True}).run().transcript[-1].text == "Refunded 4."


def test_a_stop_before_the_approved_call_starts_leaves_it_waiting(agent, shop):
    first, stop = agent("Refund it.").run(), Subject()
    resumed = agent(first.transcript, decisions={first.pending[0].id: True})
    end = collect(resumed.pipe(ops.cancel_on(stop), on("step.start", stop.on_next)))[-1]
    assert (end.reason, end.pending, shop.refunds) == ("cancelled", first.pending, [])


def test_redact_reaches_what_waits():
    model = script(fake_call("locate", near="top secret"))
    events = collect(pipelines.loop(model, "Where?", tools=[LOCATE]).pipe(ops.redact("top secret")))
    assert ("secret" in repr(events), events[-1].pending[0].arguments) == (False, {"near": "[redacted]"})
    assert events[-1].transcript[-1].waiting


def test_tool_end_comes_when_the_tool_ends():
    def broken():
        raise KeyError("oops")

    model = script(fake_call("status", order=1), fake_call("broken"))
    ends = of_type(collect(pipelines.loop(model, "Go.", tools=[status, broken])), "tool.end")
    assert {end.name: end.error for end in ends} == {"status": None, "broken": "KeyError: 'oops'"}
    assert all(end.duration > 0 for end in ends)


def test_a_tools_exception_is_logged_with_its_traceback(caplog):
    pipelines.loop(script(fake_call("broken")), "Go.", tools=[tool(lambda: 1 / 0, name="broken")]).run()
    [record] = caplog.records
    assert (record.name, record.exc_info[0], record.model, record.call_id) == (
        "rxllm",
        ZeroDivisionError,
        "fake/scripted",
        "scripted-0-0",
    )
