"""The operators of docs/answers.md in one pipeline, with costs, a budget, serving, the display and specs."""

import pickle
import re

import pytest

from rxllm import Budget, ErrorInfo, Rates, pipelines, sinks, sources, tool
from rxllm import operators as ops
from tests.operators.test_continuing import reply, scripted
from tests.operators.test_guard import is_good
from tests.operators.test_text_calls import FORMATS, tide
from tests.support.streams import collect, of_type
from tests.web.support import Client


def run():
    model, _ = scripted(
        reply("and so on " * 400, "stop"),
        reply("Looking. " + FORMATS["hermes"], "stop"),
        reply("The key is sk-AB"),
        reply("CD. BAD.", "stop"),
        rates=Rates(input=1, output=1),
    )
    each_step = [
        ops.parse_tool_calls(),
        ops.continue_on_length(),
        ops.stop_repetition(),
        ops.retry(delay=0),
        ops.redact(r"sk-\w+"),
        ops.guard(is_good),
        ops.smooth(max_lag=0.001),
    ]
    return pipelines.loop(model, "Hi", tools=[tide], each_step=each_step)


def test_a_budget_is_charged_what_the_steps_cost():
    budget = Budget(dollars=1)
    events = collect(run().pipe(ops.accumulate_cost(), ops.budget(budget)))
    assert [each.text for each in events[-1].transcript] == ["Hi", "Looking.", "", "The key is [redacted]. "]
    assert (
        budget.spent == events[-1].total_cost.total == sum(e.cost.total for e in of_type(events, "step.end"))
    )


@pytest.mark.parametrize("format", ["events", "ai-sdk"])
async def test_it_is_served(format):
    body = (await Client(run().pipe(sinks.serve(format)))).body
    assert b"[redacted]" in body and not re.search(rb"sk-AB|BAD|<tool_call", body)


def test_it_is_displayed(capsys):
    run().pipe(sinks.terminal()).run()
    shown = capsys.readouterr().out
    assert "The key is [redacted]." in shown and "tool_call" not in shown and "BAD" not in shown


def test_specs_name_them():
    pipeline = pipelines.Pipeline.from_yaml("""
        source: {chat: {model: {fake: At noon.}, input: Hi}}
        operators: [parse_tool_calls, continue_on_length: 2, stop_repetition, smooth: {max_lag: 0.001}, text]
    """)
    assert list(pipelines.Pipeline.from_yaml(pipeline.to_yaml()).stream()) == ["At ", "noon."]


@pytest.mark.parametrize("ending", [[], [ErrorInfo("auth", "No.")]])
@pytest.mark.parametrize("operator", [ops.redact("BAD-0123456789"), ops.guard(is_good)])
def test_nothing_of_a_real_sub_agent_or_a_waiting_call_gets_through(operator, ending):
    def helper():
        said = "Good. BAD-012345678" if ending else "Good. BAD-0123456789."
        return pipelines.loop(sources.fake([said, *ending]), "Help.")

    @tool(approval=True)
    def save(text: str):
        raise AssertionError

    model = sources.fake(sources.fake_call("helper"), sources.fake_call("save", text="BAD-0123456789"))
    events = collect(pipelines.loop(model, "Hi", tools=[helper, save]).pipe(operator))
    assert "Good. " in repr(of_type(events, "tool.event"))
    assert b"BAD" not in pickle.dumps(events)
