import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from rxllm import Budget, MisuseError, Rates, TextEventTarget, ToolSpec, Usage, pipelines, sources
from rxllm import operators as ops
from tests.support.bodies import words
from tests.support.server import Answer
from tests.support.streams import acollect, collect, of_type, result


def test_an_estimate_is_settled_from_reported_usage():
    budget = Budget(dollars=1, rates=Rates(input=1000, output=2000))
    result(sources.chat(sources.fake(["word " * 200, Usage(100, 50)]), "Hi").pipe(ops.budget(budget)))
    assert (budget.spent * 10, budget.remaining * 10) == (2, 8)


async def test_one_stream_spending_it_cancels_all_and_refuses_new_ones(server):
    server.answer(Answer(words("a"), then="stall"), lambda _: Answer(itertools.repeat(words("seven.."))))
    limited = sources.chat(server.model(), "Hi").pipe(ops.budget(budget := Budget(tokens=500)))
    streams = await asyncio.gather(acollect(limited), acollect(limited))
    assert [(events[-1].status, events[-1].reason) for events in streams] == [("cancelled", "budget")] * 2
    assert 500 <= budget.spent <= 520
    refused = (await acollect(limited))[-1]
    assert (refused.reason, refused.sent, len(server.requests)) == ("budget", False, 2)


def test_an_input_that_would_not_fit_is_refused_and_costs_nothing(server):
    budget = Budget(tokens=10)
    assert result(sources.chat(server.model(), "x" * 100).pipe(ops.budget(budget))).reason == "budget"
    assert (budget.spent, server.connections) == (0, 0)


def test_threads_share_it():
    budget = Budget(tokens=10**6)
    source = sources.chat(sources.fake(["Hi", Usage(7, 3)]), "Hi").pipe(ops.budget(budget))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: asyncio.run(acollect(source)), range(100)))
    assert budget.spent == 1000


def test_dollars_with_no_price_is_an_error_before_any_request(server):
    with pytest.raises(MisuseError, match="No price is known for test/model"):
        result(sources.chat(server.model(), "Hi").pipe(ops.budget(Budget(dollars=1))))
    assert server.connections == 0


@pytest.mark.parametrize("inside", [True, False])
def test_a_loop_stops_and_keeps_the_result_of_its_last_tool(inside):
    def work():
        return "done"

    model, limit = sources.fake([sources.fake_call("work"), Usage(90, 20)]), ops.budget(Budget(tokens=100))
    loop = pipelines.loop(model, "Hi", tools=[work], each_step=[limit] * inside)
    events = collect(loop if inside else loop.pipe(limit))
    assert (events[-1].reason, events[-1].transcript[-1].content[0].content) == ("budget", "done")
    assert [end.sent for end in of_type(events, "step.end")].count(True) == 1


def test_a_refusal_comes_before_the_request_even_behind_an_async_listener(server):
    (target := TextEventTarget()).on("*", lambda _: asyncio.sleep(0.01))
    big = ToolSpec("big", "x" * 1000, {})
    source = sources.chat(server.model(), "Hi", tools=[big]).pipe(ops.with_event_target(target))
    assert (result(source.pipe(ops.budget(Budget(tokens=100)))).reason, server.connections) == ("budget", 0)
