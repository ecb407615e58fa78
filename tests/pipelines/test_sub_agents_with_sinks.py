"""A tool's stream that ends in a sink is still a sub-agent."""

import pytest

from rxllm import Budget, MisuseError, Rates, Usage, pipelines, sinks, sources, tool
from rxllm import operators as ops

RATES = Rates(input=1000, output=1000)


def parent(helper, **options):
    model = sources.fake([sources.fake_call("helper"), Usage(1, 0)], ["Done.", Usage(1, 0)], rates=RATES)
    return pipelines.loop(model, "Go.", tools=[tool(helper, name="helper")], **options)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: pipelines.complete(model, "Heights?"),
        lambda model: pipelines.loop(model, "Heights?").pipe(sinks.final_message()),
        lambda model: sources.chat(model, "Heights?", output=list[int]).pipe(sinks.output()),
    ],
)
async def test_its_cost_counts_and_the_sink_gives_the_result(ask):
    budget, model = Budget(tokens=10**6), sources.fake(["[4]", Usage(1000, 0)], rates=RATES)
    end = await parent(lambda: ask(model)).pipe(ops.budget(budget))
    assert (float(end.total_cost.total), budget.spent) == (1.002, 1002)
    assert end.transcript[2].tool_results[0].content == "[4]"


async def test_its_waiting_call_pauses_the_run_and_is_resumed():
    ran, model = [], sources.fake(sources.fake_call("sound"), "[4]")

    @tool(approval=True)
    def sound():
        ran.append(True)

    def helper():
        return pipelines.loop(model, "Heights?", tools=[sound], output=list[int]).pipe(sinks.output())

    end = await parent(helper)
    assert (end.reason, ran) == ("waiting", [])
    decisions = {end.pending[0].id: True}
    end = await pipelines.loop(sources.fake("Done."), end.transcript, tools=[helper], decisions=decisions)
    assert (end.transcript[2].tool_results[0].content, ran) == ("[4]", [True])


async def test_written_calls_cannot_be_parsed_after_the_tools_have_run():
    with pytest.raises(MisuseError, match="too late to run"):
        await parent(lambda: "Noon.").pipe(ops.parse_tool_calls())
