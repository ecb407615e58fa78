import asyncio
import dataclasses
from contextlib import ExitStack
from time import time

import pytest
from reactivex.subject import Subject

from rxllm import Budget, ErrorInfo, MisuseError, Usage, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.operators.limiting import limiter
from rxllm.operators.rate_limit import RateLimit, rate_limit
from rxllm.stores.sqlite import SqliteStore
from tests.support import stores
from tests.support.bodies import answer
from tests.support.stores import worker
from tests.support.streams import acollect, decoding
from tests.web.support import until

store, address, redis_server = stores.store, stores.address, stores.redis_server


class Clock:
    """Moves the time of the limits that have no store. Requests to its `model` are noted in `sent`."""

    def __init__(self):
        self.now, self.sent, self._limits = 0, [], []

    def limit(self, **options):
        limit = RateLimit(**options)
        limit._now = lambda: 6000.1 + self.now
        self._limits.append(limit)
        return limit

    def model(self, *replies):
        def reply(transcript):
            self.sent.append((transcript[0].text, self.now))
            return replies[min(len(self.sent), len(replies)) - 1]

        return sources.fake(reply)

    async def at(self, now, *, waiting):
        """Goes to a time, and then until that many requests are left waiting and none is running."""
        self.now = now
        for limit in self._limits:
            with limit._lock:
                limit._advance()
        await until(
            lambda: [(len(each._waiting), each._running) for each in self._limits] == [(waiting, set())]
        )


@pytest.fixture
def clock():
    return Clock()


def ask(limit, model, text="Hi", **options):
    return asyncio.ensure_future(sources.chat(model, text, **options).pipe(rate_limit(limit), sinks.result()))


async def test_requests_wait_their_turn_in_order(clock):
    limit, model = clock.limit(requests=2), clock.model("Hello")
    await ask(limit, model, "a")
    clock.now = 30
    ends = [ask(limit, model, text) for text in "bcde"]
    for now, waiting in (30, 3), (59.9, 3), (61, 2), (90, 2), (92, 1), (122, 0):
        await clock.at(now, waiting=waiting)
    assert clock.sent == [("a", 0), ("b", 30), ("c", 61), ("d", 92), ("e", 122)]
    assert {end.status for end in await asyncio.gather(*ends)} == {"completed"}


async def test_tokens_are_settled_from_real_usage(clock):
    limit, model = clock.limit(tokens=1000), clock.model(["Hi", Usage(5, 5)], ["Hi", Usage(900, 5)])
    await asyncio.gather(*(ask(limit, model, text, max_tokens=900) for text in "ab"))
    large, small = ask(limit, model, "c", max_tokens=100), ask(limit, model, "d", max_tokens=1)
    await clock.at(0, waiting=2)  # the small one would fit, but does not overtake
    clock.now = 61
    await asyncio.gather(large, small)
    assert clock.sent == [("a", 0), ("b", 0), ("c", 61), ("d", 61)]


async def test_only_a_request_that_can_never_fit_is_refused(clock):
    limit, model = clock.limit(tokens=100), clock.model("Hello")
    end = await ask(limit, model, "x" * 700)
    assert (end.error.kind, end.error.retryable, end.sent) == ("invalid-request", False, False)
    assert "about 200 tokens, can never fit a RateLimit of 100 tokens in 60 s" in end.error.message
    assert (await ask(limit, model, max_tokens=5000)).status == "completed"


async def test_retry_after_holds_back_everyone(clock):
    limit, model = clock.limit(requests=99), clock.model(ErrorInfo("rate-limit", "Wait", True, 20), "Hello")
    await ask(limit, model, "a", max_retries=0)
    other = ask(limit, model, "b")
    await clock.at(19, waiting=1)
    await clock.at(21, waiting=0)
    assert ((await other).status, clock.sent) == ("completed", [("a", 0), ("b", 21)])


@pytest.mark.parametrize(
    ("replies", "make"),
    [
        ([ErrorInfo("overloaded", "Busy", True, 0), "Hi"], lambda model: sources.chat(model, "Hi")),
        ([sources.fake_call("missing"), "Hi"], lambda model: pipelines.loop(model, "Hi")),
        ([ErrorInfo("auth", "No"), "Hi"], lambda model: sources.hedge(sources.chat(model, "Hi"), delay=9)),
    ],
    ids=["retry", "loop", "hedge"],
)
async def test_every_request_upstream_waits(clock, replies, make):
    limited = make(clock.model(*replies)).pipe(rate_limit(clock.limit(requests=1)), sinks.result())
    end = asyncio.ensure_future(limited)
    await clock.at(0, waiting=1)
    await clock.at(61, waiting=0)
    assert ((await end).status, [when for _, when in clock.sent]) == ("completed", [0, 61])


async def test_a_summary_is_counted(clock):
    model = clock.model(ErrorInfo("context-overflow", "Too long"), "Short")
    agent = pipelines.loop(model, ["x" * 40] * 3, compact=True).pipe(rate_limit(clock.limit(requests=2)))
    events = asyncio.ensure_future(acollect(agent))
    await clock.at(0, waiting=1)
    await clock.at(61, waiting=0)
    purposes = [event.purpose for event in await events if event.type == "step.start"]
    assert (purposes, [when for _, when in clock.sent]) == (["answer", "compaction", "answer"], [0, 0, 61])


async def test_decoded_bytes_are_counted(clock):
    limit = clock.limit(requests=1)
    await acollect(decoding(answer("Hello")).pipe(rate_limit(limit)))
    end = ask(limit, clock.model("Hello"))
    await clock.at(0, waiting=1)
    await clock.at(61, waiting=0)
    assert ((await end).status, clock.sent) == ("completed", [("Hi", 61)])


async def test_a_wait_can_be_stopped_and_uses_nothing_up(clock):
    limit, model, signal, budget = clock.limit(requests=1), clock.model("Hello"), Subject(), Budget(tokens=99)
    await ask(limit, model, "a")
    limited = sources.chat(model, "b").pipe(rate_limit(limit), ops.budget(budget))
    stopped = asyncio.ensure_future(acollect(limited.pipe(ops.cancel_on(signal))))
    last = ask(limit, model, "c")
    await clock.at(0, waiting=2)
    signal.on_next(None)
    timed_out = await limited.pipe(ops.timeout(total=0.01), sinks.result())
    assert [(end.status, end.sent) for end in ((await stopped)[-1], timed_out)] == [
        ("cancelled", False),
        ("failed", False),
    ]
    await clock.at(61, waiting=0)
    await last
    assert (clock.sent, budget.spent) == ([("a", 0), ("c", 61)], 0)


async def test_a_request_that_waits_here_keeps_its_budgets_reservation(clock, monkeypatch):
    monkeypatch.setattr(limiter, "_CHECK_SECONDS", 0.001)
    limit, model, budget, reviews = clock.limit(requests=1), clock.model("Hello"), Budget(tokens=99), []
    review = budget._review
    budget._review = lambda: reviews.append(review())
    await ask(limit, model)
    limited = sources.chat(model, "Hi").pipe(ops.budget(budget), rate_limit(limit))
    both = asyncio.gather(acollect(limited), acollect(limited))
    async with asyncio.timeout(20):
        while len(reviews) < 20:
            await asyncio.sleep(0)
    await until(lambda: budget._reserved)
    both.cancel()
    with pytest.raises(asyncio.CancelledError):
        await both


@pytest.mark.parametrize(
    "options",
    [{}, {"requests": 0}, {"tokens": 1.5}, {"requests": 1, "per": 0}, {"requests": 1, "key": "k"}],
)
def test_bad_options(options):
    with pytest.raises(MisuseError):
        RateLimit(**options)
    with pytest.raises(MisuseError, match="takes RateLimit"):
        rate_limit(options)


# In a store, which keeps the time itself


async def test_limits_of_one_key_share_turns_and_retry_after(store):
    first, second = (RateLimit(requests=99, store=store, key="acme") for _ in range(2))
    sent, began = [], time()
    await ask(first, sources.fake(ErrorInfo("rate-limit", "Wait", True, 0.3)), max_retries=0)
    await ask(second, sources.fake(lambda _: sent.append(time()) or "Hello"))
    assert sent[0] >= began + 0.29


async def test_workers_take_turns_in_the_order_that_they_came(store):
    limits = [RateLimit(tokens=100, store=store, key="acme") for _ in range(2)]
    order, go_on, scripted = [], asyncio.Event(), sources.fake(["Hi", Usage(1, 1)])

    async def transport(post):
        order.append(b"abcde".index(post.body.partition(b'"content":"')[2][:1]))
        await go_on.wait()
        return await scripted.transport(post)

    ends = []
    for number, text in enumerate("abcde"):
        limit = limits[number % 2]
        count = len(limit._waiting) + len(limit._running)
        ends.append(ask(limit, dataclasses.replace(scripted, transport=transport), text, max_tokens=60))
        await until(lambda limit=limit, count=count: len(limit._waiting) + len(limit._running) > count)
        await limit._flush()
    go_on.set()
    await asyncio.gather(*ends)
    assert order == [0, 1, 2, 3, 4]


ASKS = """
import asyncio, sys
from rxllm import sinks, sources
from rxllm.operators.rate_limit import RateLimit, rate_limit
from tests.support.stores import open_store

limit = RateLimit(requests=5, per=3600, store=open_store(sys.argv[1]), key="acme")
answer = sources.chat(sources.fake("Hello"), "Hi").pipe(rate_limit(limit), sinks.result())

async def main():
    tasks = [asyncio.ensure_future(answer) for _ in range(5)]
    await asyncio.sleep(0.01)
    for _ in range(5):
        await limit._flush()
    while sum(task.done() for task in tasks) + len(limit._waiting) < 5:
        await asyncio.sleep(0.01)
    print(sum(task.done() for task in tasks), flush=True)

print(flush=True)
input()
asyncio.run(main())
"""


def test_processes_share_the_limit(address):
    with ExitStack() as stack:
        processes = [stack.enter_context(worker(ASKS, address)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        assert sum(int(process.stdout.read()) for process in processes) == 5


async def test_an_unreachable_store_refuses(tmp_path):
    limit = RateLimit(requests=9, store=SqliteStore(tmp_path / "gone" / "a.db"), key="acme")
    end = await ask(limit, sources.fake("Hello"))
    assert (end.status, end.sent) == ("failed", False)
    assert "The RateLimit 'acme' cannot reach its store" in end.error.message
