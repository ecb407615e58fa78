"""Each text operator on an answer, and on one of ten times the size."""

import asyncio
import json
import time
from itertools import cycle

import pytest
import reactivex

from rxllm import Message, Model, ToolCall, ToolResult, sinks, sources
from rxllm import operators as ops
from rxllm.runtime.stream import as_stream
from tests.support import bodies
from tests.support.streams import _Reply, split


async def passes(text):
    return True


def write(content: str):
    return "Written."


OPERATORS = {
    "none": lambda source: source,
    "redact": ops.redact(r"sk-\w+"),
    "guard": ops.guard(passes),
    "stop_repetition": ops.stop_repetition(),
    "parse_tool_calls": ops.parse_tool_calls(),
    "continue_on_length": ops.continue_on_length(),
    "smooth(max_lag)": ops.smooth(max_lag=0.001),
}
SIZES = [2_000, 20_000]


def prose(deltas):
    return "".join(f"Tide {number:05} is high. " for number in range(deltas // 5))


def asking(*answers):
    """Each answer is a text and its finish reason. It streams four characters at a time."""
    replies = cycle([split(bodies.answer(*split(text, 4), finish=end), 16_384) for text, end in answers])

    async def transport(post):
        return _Reply(next(replies), 200, {})

    return sources.chat(Model(id="m", wire="openai-chat", transport=transport), "Hi", tools=[write])


@pytest.mark.parametrize("deltas", SIZES)
@pytest.mark.parametrize("name", [*OPERATORS, "text"])
def test_an_answer(measure, name, deltas):
    text = prose(deltas)
    source = asking((text, "stop"))

    async def read():
        if name == "text":
            return "".join([piece async for piece in source.pipe(ops.text())])
        return (await source.pipe(OPERATORS[name], sinks.final_message())).text

    measure(f"an answer of {deltas} deltas", name, read, text, deltas, seconds=0.2)


@pytest.mark.parametrize("deltas", SIZES)
@pytest.mark.parametrize("form", ["json", "xml"])
def test_a_long_written_call(measure, form, deltas):
    content = prose(deltas).replace("is", "<b")
    call = {
        "json": json.dumps({"name": "write", "arguments": {"content": content}}),
        "xml": f"<function=write><parameter=content>{content}</parameter></function>",
    }[form]
    source = asking((f"<tool_call>{call}</tool_call>", "stop")).pipe(ops.parse_tool_calls())

    async def read():
        return (await source.pipe(sinks.final_message())).tool_calls[0].arguments

    measure(f"a call written in {form}", f"{deltas} deltas", read, {"content": content}, deltas, seconds=0.2)


@pytest.mark.parametrize("deltas", SIZES)
def test_a_continuation_that_starts_over(measure, deltas):
    text = prose(deltas // 2)
    source = asking((text, "length"), (f"{text}Done.", "stop")).pipe(ops.continue_on_length())

    async def read():
        return (await source.pipe(sinks.final_message())).text

    measure("a continuation that starts over", f"{deltas} deltas", read, f"{text}Done.", deltas, seconds=0.2)


@pytest.mark.parametrize("messages", [500, 5_000])
def test_redacting_a_history(runner, note, messages):
    history = []
    for number in range(messages // 4):
        call = ToolCall(f"c{number}", "write", {"content": "sk-a"}, '{"content": "sk-a"}')
        result = Message.tool(ToolResult(call.id, prose(250)))
        history += [Message.user(prose(100)), Message.assistant(call), result, Message.assistant(prose(250))]
    events = list(sources.chat(sources.fake("Done."), history))
    source = as_stream(reactivex.from_iterable(events)).pipe(
        ops.redact(r"sk-\w+", r"\w+@\w+\.com"), sinks.transcript()
    )

    async def longest_turn():
        reading, longest = asyncio.ensure_future(source), 0
        while not reading.done():
            before = time.process_time()
            await asyncio.sleep(0)
            longest = max(longest, time.process_time() - before)
        assert reading.result()[1].tool_calls[0].arguments == {"content": "[redacted]"}
        return longest

    began = time.process_time()
    longest = runner.run(longest_turn())
    total = time.process_time() - began
    note(f"redact, {messages} messages: {total * 1e3:.0f} ms, and {longest * 1e3:.1f} ms in the longest turn")
    assert longest < 0.05
