"""Random chains of operators over random streams, with faults and cancellation at random points."""

import asyncio

import reactivex
from hypothesis import example, given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from reactivex import operators as rx
from reactivex.scheduler.eventloop import AsyncIOScheduler
from reactivex.subject import Subject

from rxllm import (
    Budget,
    ErrorInfo,
    MemoryStore,
    Model,
    RateLimit,
    Reasoning,
    Refusal,
    Session,
    TextEventTarget,
    ToolCall,
    Usage,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from tests.support.streams import acollect, of_type


def listening():
    target = TextEventTarget()
    target.on("*", lambda _: asyncio.sleep(0))
    return ops.with_event_target(target)


async def follow(part):
    await part.done


async def is_no_secret(text):
    return "secret" not in text


def side_request():
    """It has tools and a retry of its own, neither of which may reach the request that is being tested."""
    model = sources.fake(ErrorInfo("overloaded", "Busy", True, 0), "A plan.")
    return pipelines.loop(model, "Plan.").pipe(sinks.result())


def nth(count):
    seen = iter(range(10**6))
    return lambda _: next(seen) == count


# Each takes a number, and gives a fresh operator.
ANYWHERE = {
    "cost": lambda n: ops.accumulate_cost(),
    "compaction": lambda n: ops.take_until_compaction(context_window=20 + n, reserve=0),
    "when": lambda n: ops.take_until_compaction(when=nth(n)),
    "budget": lambda n: ops.budget(Budget(tokens=n * 4)),
    "stored budget": lambda n: ops.budget(Budget(tokens=n * 10, store=MemoryStore(), key="team")),
    "rate": lambda n: ops.rate_limit(RateLimit(requests=1, per=(n + 1) / 5000)),
    "trace": lambda n: ops.trace(TracerProvider()),
    "typed": lambda n: ops.partial_output(list[str], on_value=repr),
    "timeout": lambda n: ops.timeout(total=(n + 1) / 5000),
    "listener": lambda n: listening(),
    "demux": lambda n: ops.demux(text=follow, tool_call=follow),
    "json": lambda n: ops.partial_json(lambda update: update.value),
    "smooth": lambda n: ops.smooth(),
    "paced": lambda n: ops.smooth(max_lag=0.001),
    "guard": lambda n: ops.guard(is_no_secret, ("word", "sentence", "whole")[n % 3]),
    "repetition": lambda n: ops.stop_repetition(),
    "coalesce": lambda n: ops.coalesce(0.0005),
    "stop_at": lambda n: ops.stop_at("c d"),
    "redact": lambda n: ops.redact("secret"),
    "think": lambda n: ops.split_think_tags(),
    "stock": lambda n: rx.map(lambda event: event),
    "flat_map": lambda n: rx.flat_map(reactivex.just),
    "merge": lambda n: rx.merge(side_request().pipe(rx.ignore_elements())),
    "observe_on": lambda n: rx.observe_on(AsyncIOScheduler(asyncio.get_running_loop())),
    "sink": lambda n: lambda source: side_request().pipe(rx.flat_map(lambda _: source)),
}
# These come before the tools run.
REPEATING = {
    "continue": lambda n: ops.continue_on_length(),
    "calls": lambda n: ops.parse_tool_calls(),
    "retry": lambda n: ops.retry(delay=0),
    "fallback": lambda n: ops.fallback(sources.chat(sources.fake("Spare"), "Hi")),
    "hedge": lambda n: lambda source: sources.hedge(source, delay=n / 20_000),
}
AFTER_TOOLS = ANYWHERE | {"broadcast": lambda n: ops.broadcast()}


def chains(operators):
    return st.lists(st.tuples(st.sampled_from(sorted(operators)), st.integers(0, 20)), max_size=4)


def built(chain):
    return [(AFTER_TOOLS | REPEATING)[name](n) for name, n in chain]


WRITTEN = "<function=quick><parameter=word>x</parameter></function>"
text = st.lists(
    st.sampled_from(["a ", "b. ", "c ", "d", "secret ", "<think>", "</think>", WRITTEN]), max_size=5
).map("".join)
item = st.one_of(
    text,
    text.map(Reasoning),
    st.just(Refusal("No.")),
    st.builds(
        sources.fake_call, st.sampled_from(["quick", "slow", "helper", "guarded", "unknown"]), word=text
    ),
    st.just(ToolCall("same", "quick", None, '{"word": ')),
    st.builds(Usage, st.integers(1, 40), st.integers(0, 9)),
    st.sampled_from([ErrorInfo("network", "Reset", True, 0), ErrorInfo("context-overflow", "Too long")]),
)


class Counted:
    """A scripted model that counts the responses which are open."""

    def __init__(self, script):
        self._transport, self.open = sources.fake(*script).transport, 0
        self.model = Model(id="m", wire="openai-chat", transport=self._send)

    async def _send(self, post):
        reply = await self._transport(post)
        self.open += 1
        reply.close = self._close
        return reply

    async def _close(self, outcome):
        self.open -= 1


LOOPS = ("loop", "session", "own model")


async def tide():
    await asyncio.sleep(0.001)


async def exercise(script, before, after, shape, ending, at):
    ran, counted, signal = [], Counted(script), Subject()

    async def quick(word: str):
        ran.append(word)

    async def slow(word: str):
        ran.append(word)
        await asyncio.sleep(0.002)

    def helper(word: str):
        return pipelines.loop(sources.fake(sources.fake_call("tide"), word), "Help.", tools=[tide])

    def own_model(transcript):
        return sources.chat(counted.model, transcript, tools=tools)

    tools, session = [quick, slow, helper, tool(quick, name="guarded", approval=True)], None
    if shape == "session":
        session = Session(MemoryStore(), "chat")
    if shape in LOOPS:
        source = pipelines.loop(
            own_model if shape == "own model" else counted.model,
            ["x" * 40] * 3,
            tools=tools,
            session=session,
            each_step=built(before),
            compact=True,
            grace=0.001,
            stop_when=pipelines.step_limit(3),
        )
    else:
        options = {"output": list[str], "output_retries": 1} if shape == "output" else {}
        source = sources.chat(counted.model, "Hi", **options).pipe(*built(before))
        source = source.pipe(ops.run_tools(tools, grace=0.001)) if shape == "tools" else source
    now = nth(at)
    source = source.pipe(*built(after))
    if ending == "dispose":
        await source.pipe(rx.take(at), sinks.result())
    else:
        events = []
        stop = {
            "cancel": lambda: signal.on_next(None),
            "task": lambda: task.cancel(),
            "finish": lambda: None,
        }[ending]
        watch = rx.do_action(lambda event: (events.append(event), now(event) and stop()))
        watched = source.pipe(ops.cancel_on(signal), watch, ops.check_protocol(), sinks.result())
        task = asyncio.ensure_future(watched)
        try:
            await task
        except asyncio.CancelledError as cancelled:
            assert ending == "task"
            assert cancelled.partial.message.content in [
                end.message.content for end in of_type(events, "step.end")
            ]
        await acollect(reactivex.from_iterable(events))
        assert shape not in LOOPS or events[-1].type == "loop.end"
        if not {"stop_at", "guard"} & dict(after).keys():  # they may hide what went on
            results = {
                e.content.call_id for e in of_type(events, "content.end") if e.content.type == "tool-result"
            }
            started = {event.call_id for event in of_type(events, "tool.start")}
            assert len(ran) <= len(started)
            assert started <= results | {event.call_id for event in of_type(events, "tool.waiting")}
        if session and "broadcast" not in dict(after):
            await session.transcript()
    # A shared request winds down by itself, just after its last consumer has left.
    for _ in range(200 * ("broadcast" in dict(after) or ending == "dispose")):
        if len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0.001)
    assert (asyncio.all_tasks(), counted.open) == ({asyncio.current_task()}, 0)


@settings(max_examples=settings().max_examples * 4)
@example([["a secret ", Reasoning("b")]], [], [("broadcast", 0), ("guard", 2)], "loop", "cancel", 0)
@example([["a ", Reasoning("b")]], [], [("broadcast", 0), ("guard", 2)], "loop", "cancel", 2)
@given(
    st.lists(st.lists(item, max_size=4), min_size=1, max_size=3),
    chains(ANYWHERE | REPEATING),
    chains(AFTER_TOOLS),
    st.sampled_from(["chat", "output", "tools", *LOOPS]),
    st.sampled_from(["finish", "cancel", "task", "dispose"]),
    st.integers(0, 25),
)
def test_the_grammar_holds_and_nothing_leaks(script, before, after, shape, ending, at):
    unhandled = []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        async with asyncio.timeout(10):
            await exercise(script, before, after, shape, ending, at)

    asyncio.run(main())
    assert not unhandled, unhandled
