"""A request that a tool makes in its body, or behind a sink, keeps to the limits after the tool's loop."""

import asyncio
from contextvars import Context

import pytest
from reactivex import operators as rx

from rxllm import (
    Budget,
    ErrorInfo,
    MemoryStore,
    RateLimit,
    Rates,
    Session,
    Usage,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from rxllm.web.privacy import PrivacyFilter
from tests.support import stores
from tests.support.streams import acollect, of_type, on
from tests.web.support import until

store, redis_server = stores.store, stores.redis_server

RATES = Rates(input=1000, output=1000)


def parent(helper, **options):
    model = sources.fake([sources.fake_call("helper"), Usage(1, 0)], ["Done.", Usage(1, 0)], rates=RATES)
    return pipelines.loop(model, "Go.", tools=[tool(helper, name="helper")], **options)


def ask(*replies):
    return sources.chat(sources.fake(*replies or [["Private.", Usage(1000, 0)]], rates=RATES), "Hush.")


async def awaits():
    await ask().pipe(sinks.final_message())


async def completes():
    await pipelines.complete(lambda transcript: ask(), "Hush.")


async def iterates():
    async for _ in ask():
        yield "Working."


def runs():
    ask().pipe(sinks.result()).run()


def loops():
    list(ask())


async def uses_a_thread():
    await asyncio.to_thread(runs)


async def blocks_the_loop():
    runs()


async def batches():
    await pipelines.batch(sources.fake(["Private.", Usage(1000, 0)], rates=RATES), ["Hush."])


def returns_text():
    return ask().pipe(ops.text(), rx.map(len))


def returns_a_mapped_sink():
    return ask().pipe(sinks.final_message(), rx.map(lambda _: "Asked."))


HELPERS = [
    *(awaits, completes, iterates, runs, loops, uses_a_thread, blocks_the_loop, batches),
    *(returns_text, returns_a_mapped_sink),
]


@pytest.mark.parametrize("helper", HELPERS)
async def test_it_is_charged_once_to_each_limit(helper):
    budget, limit = Budget(tokens=10**6), RateLimit(requests=100)
    await acollect(parent(helper).pipe(ops.budget(budget), ops.rate_limit(limit)))
    assert (budget.spent, budget._reserved, sum(limit._counters.values())) == (1002, 0, 3)


@pytest.mark.parametrize("limited_inside_too", [False, True])
async def test_a_generator_that_passes_a_request_on_is_charged_once(limited_inside_too):
    budget = Budget(tokens=10**6)

    async def model(transcript):
        async for event in ask():
            yield event

    async def helper():
        await sources.chat(model, "Hush.").pipe(*[ops.budget(budget)] * limited_inside_too, sinks.result())

    end = await parent(helper).pipe(ops.budget(budget))
    assert budget.spent == end.usage.total_tokens == 1002


async def test_it_waits_for_a_rate_limit():
    limit, stop = RateLimit(requests=1), asyncio.Event()
    run = asyncio.ensure_future(parent(awaits, grace=0).pipe(ops.rate_limit(limit), ops.cancel_on(stop)))
    await until(lambda: limit._waiting)
    assert [request.start.input[0].text for request in limit._waiting.values()] == ["Hush."]
    stop.set()
    assert ((await run).reason, len(limit._waiting)) == ("cancelled", 0)


async def test_a_budget_cuts_it_and_refuses_the_next():
    budget, ends = Budget(tokens=200), []

    async def helper():
        for _ in range(2):
            ends.append(await ask("word " * 5000).pipe(sinks.result()))

    assert (await parent(helper).pipe(ops.budget(budget))).reason == "budget"
    assert [(end.reason, end.sent) for end in ends] == [("budget", True), ("budget", False)]
    assert 200 <= budget.spent < 220


async def test_each_retry_counts():
    async def helper():
        await ask(ErrorInfo("overloaded", "Busy.", retryable=True, retry_after=0), "Private.")

    limit = RateLimit(requests=100)
    await parent(helper).pipe(ops.rate_limit(limit))
    assert sum(limit._counters.values()) == 4


@pytest.mark.parametrize("sink_first", [False, True])
async def test_the_same_budget_inside_and_outside_is_charged_once(store, sink_first):
    def shared():  # too small for two reservations, so a second gate would wait for the first
        return Budget(tokens=5000, store=store, key="team")

    async def helper():
        inner = [ops.budget(shared()), sinks.result()]
        await ask().pipe(*(reversed(inner) if sink_first else inner))

    await parent(helper).pipe(ops.budget(budget := shared()))
    await budget.refresh()
    assert budget.spent == 1002


async def awaits_a_loop():
    await parent(awaits)


@pytest.mark.parametrize("helper", [awaits_a_loop, lambda: parent(awaits)])
async def test_it_is_charged_at_any_depth(helper):
    budget = Budget(tokens=10**6)
    await acollect(parent(helper).pipe(ops.budget(budget)))
    assert budget.spent == 1004


@pytest.mark.parametrize(("context", "spent"), [(None, 1002), (Context(), 2)])
async def test_a_task_that_outlives_the_run_is_charged_unless_it_has_a_new_context(context, spent):
    budget, ended, tasks = Budget(tokens=10**6), asyncio.Event(), []

    async def later():
        await ended.wait()
        return await ask().pipe(sinks.final_message())

    async def helper():
        tasks.append(asyncio.create_task(later(), context=context))

    await parent(helper).pipe(ops.budget(budget))
    ended.set()
    assert ((await tasks[0]).text, budget.spent) == ("Private.", spent)


async def test_the_requests_of_a_listener_and_of_the_caller_are_not_the_tools():
    budget, tasks = Budget(tokens=10**6), []

    async def helper():
        yield "Working."

    listener = on("tool.progress", lambda _: tasks.append(asyncio.create_task(awaits())))
    await parent(helper).pipe(ops.budget(budget), listener)
    await asyncio.gather(tasks[0], awaits())
    assert budget.spent == 2


@pytest.mark.parametrize(
    ("helper", "tokens"),
    [
        *((helper, 1002) for helper in HELPERS),
        (awaits_a_loop, 1004),
        (lambda: parent(awaits), 1004),
        (lambda: parent(returns_text), 1004),
        (lambda: parent(awaits).pipe(ops.text()), 1004),
        (lambda: parent(awaits).pipe(sinks.result()), 1004),
        (lambda: sources.chat(calls_awaits(), "Go.", tools=[awaits]).pipe(ops.run_tools()), 1003),
    ],
)
async def test_its_cost_is_in_each_total_once(helper, tokens):
    session = Session(MemoryStore(), "chat")
    end = await parent(helper, session=session)
    accumulated = await parent(helper).pipe(ops.accumulate_cost())
    totals = [end.total_cost, accumulated.total_cost, await session.total_cost()]
    assert ([each.total * 1000 for each in totals], end.usage.total_tokens) == ([tokens] * 3, tokens)


def calls_awaits():
    return sources.fake([sources.fake_call("awaits"), Usage(1, 0)], rates=RATES)


async def test_its_cost_counts_toward_a_cost_limit():
    assert (await parent(awaits, stop_when=pipelines.cost_limit(1))).reason == "cost-limit"


async def test_a_request_that_the_tools_time_out_cuts_is_billed():
    async def helper():
        await sources.chat(sources.fake("Private.", delay=60, rates=RATES), "Hush.")

    [end] = of_type(await acollect(parent(helper, tool_timeout=0.05)), "tool.end")
    assert "timed out" in end.error and [bill.usage.estimated for bill in end.bills] == [True]


async def test_the_parent_gets_none_of_its_text_and_a_browser_not_even_its_bill():
    events = await acollect(parent(awaits))
    assert "Private" not in repr(events) and "Hush" not in repr(events)
    [end] = of_type(events, "tool.end")
    assert end.bills and PrivacyFilter(frozenset())._public(end).bills == ()
