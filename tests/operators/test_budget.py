import asyncio
import dataclasses
import itertools
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import reactivex
from msgspec.structs import replace
from reactivex import operators as rx
from reactivex.subject import Subject

from rxllm import (
    Budget,
    MemoryStore,
    MisuseError,
    Rates,
    StreamError,
    TextEventTarget,
    ToolSpec,
    Usage,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from rxllm.operators.limiting import limiter
from rxllm.stores.redis import RedisStore
from tests.support import stores
from tests.support.bodies import answer, words
from tests.support.server import Answer
from tests.support.stores import open_store, worker
from tests.support.streams import acollect, collect, decoding, of_type, result
from tests.web.support import until

store, address, redis_server = stores.store, stores.address, stores.redis_server


def test_an_estimate_is_settled_from_reported_usage():
    budget = Budget(dollars=1, rates=Rates(input=1000, output=2000))
    result(sources.chat(sources.fake(["word " * 200, Usage(100, 50)]), "Hi").pipe(ops.budget(budget)))
    assert (budget.spent * 10, budget.remaining * 10) == (2, 8)


async def test_one_stream_spending_it_cancels_all_and_refuses_new_ones(server):
    server.answer(Answer(words("a"), then="stall"), lambda _: Answer(itertools.repeat(words("seven.."))))
    # The server ignores max_tokens.
    limited = sources.chat(server.model(), "Hi", max_tokens=9).pipe(ops.budget(budget := Budget(tokens=500)))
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


# Reservations

ANSWER = ["word " * 20, Usage(10, 90)]


def ask(budget, model=None, **options):
    return sources.chat(model or sources.fake(ANSWER), "Hi", **options).pipe(
        ops.budget(budget), sinks.result()
    )


class Held:
    """A model whose requests get no answer until `go_on` is set."""

    def __init__(self, reply=ANSWER):
        self.sent, self.go_on, scripted = 0, asyncio.Event(), sources.fake(reply)

        async def transport(post):
            self.sent += 1
            await self.go_on.wait()
            return await scripted.transport(post)

        self.model = dataclasses.replace(scripted, transport=transport)


@pytest.mark.parametrize("concurrency", [1, 32])
@pytest.mark.parametrize("options", [{}, {"max_tokens": 90}, {"max_tokens": 5000}])
def test_a_tight_budget_buys_whole_answers_at_any_concurrency(concurrency, options):
    budget = Budget(tokens=1050)
    ends = pipelines.batch(
        sources.fake(ANSWER), ["Hi"] * 40, budget=budget, concurrency=concurrency, progress=False, **options
    ).run()
    assert [(end.reason, end.sent) for end in ends] == [("stop", True)] * 10 + [("budget", False)] * 30
    assert budget.spent == 1000


async def test_as_many_run_together_as_there_is_room_for():
    held, budget = Held(), Budget(tokens=350)
    ends = asyncio.gather(*(ask(budget, held.model, max_tokens=99) for _ in range(5)))
    await until(lambda: len(budget._waiting) == 2 and held.sent == 3)
    held.go_on.set()
    assert [end.reason for end in await ends] == ["stop"] * 3 + ["budget"] * 2


async def test_answers_seen_so_far_set_the_reservation():
    held, budget = Held(), Budget(tokens=20_000)
    await ask(budget)
    ends = asyncio.gather(*(ask(budget, held.model) for _ in range(6)))
    await until(lambda: len(budget._waiting) == 2 and held.sent == 4)
    held.go_on.set()
    assert [end.reason for end in await ends] == ["stop"] * 6


async def test_a_waiting_request_can_be_stopped_and_leaves_nothing_behind():
    held, budget, signal = Held(), Budget(tokens=1000), Subject()
    first, dropped = (asyncio.ensure_future(ask(budget, held.model)) for _ in range(2))
    await until(lambda: held.sent)
    limited = sources.chat(held.model, "Hi").pipe(ops.budget(budget))
    stopped = asyncio.ensure_future(acollect(limited.pipe(ops.cancel_on(signal))))
    disposed = limited.subscribe()
    await until(lambda: len(budget._waiting) == 3)
    signal.on_next(None)
    dropped.cancel()
    disposed.dispose()
    assert ((await stopped)[-1].status, (await stopped)[-1].sent) == ("cancelled", False)
    await until(lambda: not budget._waiting)
    held.go_on.set()
    await first
    assert (held.sent, budget.spent, budget._reserved) == (1, 100, 0)


async def test_a_tool_may_use_the_budget_that_its_own_step_has_reserved():
    budget = Budget(tokens=1000)

    @tool
    async def delegate():
        return (await ask(budget)).status

    model = sources.fake([sources.fake_call("delegate"), *ANSWER], ANSWER)
    end = await pipelines.loop(model, "Hi", tools=[delegate]).pipe(ops.budget(budget))
    assert (end.reason, end.transcript[2].tool_results[0].content, budget.spent) == ("stop", "completed", 300)


async def test_a_listener_that_waits_for_another_request_does_not_deadlock(monkeypatch):
    monkeypatch.setattr(limiter, "_CHECK_SECONDS", 0.005)
    budget, inner, target = Budget(tokens=1000), [], TextEventTarget()

    async def check(_):
        inner.append(await ask(budget))

    target.on("content.start", check)
    limited = sources.chat(sources.fake(ANSWER), "Hi").pipe(ops.budget(budget))
    outer = await limited.pipe(ops.with_event_target(target), sinks.result())
    assert ([end.reason for end in (outer, *inner)], budget.spent) == (["stop", "stop"], 200)


async def test_two_budgets_in_either_order_and_one_budget_twice():
    one, other = Budget(tokens=1000), Budget(tokens=1000)
    chat = sources.chat(sources.fake(ANSWER), "Hi")
    orders = [(one, other), (other, one), (one, other, one)] * 2
    await asyncio.gather(*(acollect(chat.pipe(*map(ops.budget, order))) for order in orders))
    assert (one.spent, other.spent) == (600, 600)


def test_a_refusal_ends_whatever_repeats_the_request():
    repeated = sources.chat(sources.fake(ANSWER), "Hi").pipe(rx.repeat(), ops.budget(Budget(tokens=250)))
    assert [end.reason for end in repeated if end.type == "step.end"] == ["stop", "stop", "budget"]


CHAT = sources.chat(sources.fake(ANSWER), "Hi")


@pytest.mark.parametrize(
    ("source", "spent"),
    [
        (CHAT.pipe(rx.ignore_elements()), 100),
        (CHAT.pipe(rx.map(lambda event: replace(event))), 100),
        (sources.hedge(CHAT, delay=60), 100),
        (reactivex.merge(CHAT, CHAT, CHAT), 300),
        (decoding(answer("Hello")), 15),
        (reactivex.concat(CHAT, decoding(answer("Hello"))), 115),
    ],
    ids=["hidden", "copied", "hedged", "merged", "decoded", "mixed"],
)
def test_each_step_is_charged_once(source, spent):
    budget = Budget(tokens=10**6)
    list(ops.budget(budget)(source))
    assert (budget.spent, budget._reserved, budget._running) == (spent, 0, set())


def test_decoded_bytes_are_cut_and_then_not_even_read():
    reads, budget = [], Budget(tokens=100)

    async def body():
        reads.append(1)
        while True:
            yield words("seven..")

    ends = [result(decoding(body()).pipe(ops.budget(budget))) for _ in range(2)]
    assert ([end.reason for end in ends], reads) == (["budget"] * 2, [1])
    assert 100 <= budget.spent <= 110


def test_a_cached_step_is_free_even_when_all_is_spent():
    start, *rest = collect(CHAT)
    cached = reactivex.of(replace(start, cached=True), *rest)
    assert (result(ops.budget(budget := Budget(tokens=0))(cached)).reason, budget.spent) == ("stop", 0)


@pytest.mark.parametrize(
    "options",
    [
        {"tokens": "many"},
        {"tokens": 1, "key": "k"},
        {"tokens": 1, "store": MemoryStore()},
        {"tokens": 1, "store": "a.db", "key": "k"},
    ],
)
def test_bad_options(options):
    with pytest.raises(MisuseError):
        Budget(**options)


# In a store


@pytest.mark.parametrize("options", [{}, {"max_tokens": 99}])
async def test_budgets_of_one_key_share_the_cap(store, options):
    budgets = [Budget(tokens=1000, store=store, key="team") for _ in range(5)]
    ends = await asyncio.gather(*(ask(budget, **options) for budget in budgets * 6))
    assert Counter((end.reason, end.sent) for end in ends) == {("stop", True): 10, ("budget", False): 20}
    same, other = (Budget(tokens=1000, store=store, key=key) for key in ("team", "other"))
    await asyncio.gather(same.refresh(), other.refresh())
    assert (same.spent, other.spent) == (1000, 0)


SPENDS = """
import asyncio, sys
from rxllm import Budget, Usage, operators as ops, sinks, sources
from rxllm.stores import tally
from tests.support.stores import open_store

tally.LEASE_SECONDS = float(sys.argv[3])
budget = Budget(tokens=1000, store=open_store(sys.argv[1]), key="team")
model = sources.fake(["word " * 20, Usage(10, 90)], delay=float(sys.argv[2]))
answer = sources.chat(model, "Hi", max_tokens=99).pipe(ops.budget(budget), sinks.result())

async def main():
    ends = await asyncio.gather(*(asyncio.ensure_future(answer) for _ in range(10)))
    print(sum(end.status == "completed" for end in ends))

print(flush=True)
input()
asyncio.run(main())
"""


async def test_processes_share_the_cap(address):
    with ExitStack() as stack:
        processes = [stack.enter_context(worker(SPENDS, address, 0.001, 10)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        assert sum(int(process.stdout.read()) for process in processes) == 10
    await (budget := Budget(tokens=1000, store=open_store(address), key="team")).refresh()
    assert budget.spent == 1000


async def test_a_killed_workers_reservation_is_freed_and_its_spending_stays(address):
    budget = Budget(tokens=1000, store=open_store(address), key="team")
    with worker(SPENDS, address, 600, 1.5) as process:
        print(file=process.stdin, flush=True)
        async with asyncio.timeout(20):
            while budget.spent < 9:  # nine fit, with a token of input each
                await budget.refresh()
                await asyncio.sleep(0.01)
        waiting = asyncio.ensure_future(ask(budget))
        await until(lambda: budget._waiting)
        await budget.refresh()
        assert budget._waiting
    assert ((await waiting).reason, budget.spent) == ("stop", 109)


async def test_an_unreachable_store_refuses_new_requests_and_then_cuts_running_ones(
    redis_server, monkeypatch
):
    monkeypatch.setattr(limiter, "LEASE_SECONDS", 0.2)
    held, budget = Held(), Budget(tokens=10**6, store=RedisStore(redis_server.url), key="team")
    running = asyncio.ensure_future(ask(budget, held.model))
    await until(lambda: held.sent)
    redis_server.kill()
    refused = await ask(budget, held.model)
    assert (refused.status, refused.sent, held.sent) == ("failed", False, 1)
    for end in refused, await running:
        assert end.error.message.startswith("The Budget 'team' cannot reach its store. Redis failed")
    with pytest.raises(StreamError, match="cannot reach"):
        await budget.refresh()


async def test_a_charge_whose_reply_was_lost_counts_once():
    class Lossy(MemoryStore):
        async def swap(self, key, expected, new):
            reply = await super().swap(key, expected, new)
            if b'"spent":"100"' in new and not lost:
                lost.append(new)
                raise ConnectionResetError
            return reply

    lost, store = [], Lossy()
    await ask(budget := Budget(tokens=1000, store=store, key="team"))
    await until(lambda: budget._nudge is None)
    await (other := Budget(tokens=1000, store=store, key="team")).refresh()
    assert (len(lost), other.spent) == (1, 100)
    assert b'"workers":{}' in store._cells["budget:tokens:team"]


FORKS = """
import os, sys
from rxllm import Budget, Usage, operators as ops, sinks, sources
from tests.support.stores import open_store

budget = Budget(tokens=1000, store=open_store(sys.argv[1]), key="team")
answer = sources.chat(sources.fake(["Hi", Usage(10, 90)]), "Hi").pipe(ops.budget(budget), sinks.result())
answer.run()
is_parent = os.fork()
answer.run()
os.wait() if is_parent else os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_a_budget_that_is_in_use_survives_a_fork(address):
    with worker(FORKS, address) as process:
        assert process.wait(30) == 0
    await (budget := Budget(tokens=1000, store=open_store(address), key="team")).refresh()
    assert budget.spent == 300
