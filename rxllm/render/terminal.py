"""Shows a stream in a terminal. Model output stays text: control characters are made visible."""

import os
import re
from typing import TextIO

from rxllm.protocol.events import (
    ContentEnd,
    Event,
    LoopEnd,
    ReasoningDelta,
    RefusalDelta,
    StepEnd,
    TextDelta,
    Timings,
    ToolWaiting,
    UserInput,
    innermost,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message, WaitReason
from rxllm.protocol.parts import Part, ProviderPart, Refusal, Text, ToolCall, ToolResult
from rxllm.protocol.usage import Cost, Usage
from rxllm.runtime.sink import ResultSink, message_of

# C0 and C1 controls but tab and line feed, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
WAITS_FOR: dict[WaitReason, str] = {
    "approval": "approval",
    "answer": "an answer",
    "sub-agent": "its sub-agent",
    "start": "the next run",
    "recovery": "recovery",
}
CUT_BY = {
    "length": "It reached the limit on output tokens.",
    "content-filter": "A content filter stopped it.",
}


def printable(text: str) -> str:
    """The text with its control characters written as escapes, and without carriage returns."""
    return _CONTROL.sub(lambda mark: "" if mark[0] == "\r" else ascii(mark[0])[1:-1], text)


def escaped_json(encoded: bytes) -> str:
    """The same JSON value, safe to print. JSON itself lets DEL and the C1 controls stand raw."""
    return _CONTROL.sub(lambda mark: f"\\u{ord(mark[0]):04x}", encoded.decode())


def counted(number: int, noun: str) -> str:
    """Such as "1 token" and "1,200 tokens"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def spending(usage: Usage | None, timings: Timings | None, cost: Cost | None) -> list[str]:
    """Tokens, speed and cost, as far as they are known."""
    counts = ((usage.input_tokens, "in"), (usage.output_tokens, "out")) if usage else ()
    facts = [f"{counted(count, 'token')} {way}" for count, way in counts if count is not None]
    if timings and timings.tokens_per_second:
        facts.append(f"{counted(round(timings.tokens_per_second), 'token')}/s")
    if cost:
        facts.append(f"{'about ' * cost.estimated}${cost.total:.6f}")
    return facts


def summary(end: StepEnd) -> str:
    """One line of how a step ended, if not as completed, and of what it spent."""
    ending = [] if end.status == "completed" else dict.fromkeys([end.status, end.reason or end.status])
    return ", ".join([*ending, *spending(end.usage, end.timings, end.total_cost)])


def trying_again(end: StepEnd) -> str:
    """Says that a step is retried, and after how long a wait."""
    seconds = round(end.retry_in or 0, 1)
    return f"trying again in {seconds:,g} s" if seconds else "trying again"


class Printing(ResultSink[Message]):
    """Writes the answer's text to one file, and notes on everything else to another."""

    def __init__(self, answer: TextIO, notes: TextIO) -> None:
        self._answer, self._notes = answer, notes
        self._dim = notes.isatty() and not os.environ.get("NO_COLOR")
        self._mid_line: TextIO | None = None
        self._thinking = False
        self._tool_names: dict[tuple[str, ...], str] = {}  # by the ids of a call and of those that it is in

    def saw(self, event: Event) -> None:
        match event:
            case TextDelta() | RefusalDelta():
                self._write(event.delta, self._answer, aside=False)
            case ReasoningDelta():
                self._write(event.delta, self._notes, aside=True)
            case _:
                if isinstance(event, StepEnd):
                    self._end_line()
                self._tell(*innermost(event))

    def _tell(self, calls: tuple[str, ...], event: Event) -> None:
        """Sub-agents may run side by side, so each prints whole lines, under the name of its tool."""
        line = _note_on(event)
        match event:
            case ContentEnd(content=ToolCall() as call):
                self._tool_names[*calls, call.id] = call.name
            case ContentEnd(content=Text() | Refusal() as part) if calls:
                line = _short(part.text)
            case LoopEnd(reason="waiting") if calls:  # the outer loop gives the ids to decide on
                line = ""
        if line and calls:
            line = f"{'  ' * len(calls)}{self._tool_names.get(calls, 'sub-agent')} | {line}"
        self._note(line)

    def conclude(self, end: StepEnd) -> Message:
        self._end_line()
        return message_of(end)

    def _note(self, line: str) -> None:
        if line:
            self._end_line()
            self._write(line + "\n", self._notes, aside=True)

    def _write(self, text: str, file: TextIO, aside: bool) -> None:
        if aside != self._thinking:
            self._end_line()
        encoding = getattr(file, "encoding", None) or "utf-8"
        shown = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        file.write(f"\x1b[2m{shown}\x1b[0m" if aside and self._dim else shown)
        file.flush()
        self._thinking, self._mid_line = aside, None if text.endswith("\n") else file

    def _end_line(self) -> None:
        if file := self._mid_line:
            self._mid_line = None
            print(file=file, flush=True)


def _note_on(event: Event) -> str:
    match event:
        case ContentEnd():
            return _describe(event.content)
        case ToolWaiting(call, reason):
            return f"[{call.name} waits for {WAITS_FOR[reason]}: {call.id}]"
        case UserInput(message):
            return f"[added while running, by the {message.role}: {_short(message.text)}]"
        case LoopEnd(pending=pending) if pending:
            return f"[waiting for a decision on {', '.join(call.id for call in pending)}]"
        case LoopEnd() if event.reason not in ("stop", "failed", "cancelled", *CUT_BY):
            return f"[the loop stopped: {event.detail or event.reason}]"
        case StepEnd(retrying=True):
            withdrawn = "the output above is withdrawn; " * bool(event.message.content)
            return (
                f"[{withdrawn}{trying_again(event)}: {event.error.message if event.error else event.reason}]"
            )
        case StepEnd(purpose="compaction", status="completed"):
            return "[the conversation was compacted]"
        case StepEnd(purpose="answer", error=None) if line := summary(event):
            return f"[{line}]"
    return ""


def _describe(part: Part) -> str:
    match part:
        case ToolCall(arguments=None):
            return f"-> {part.name}: {part.error}"
        case ToolCall():
            return f"-> {part.name}({_short(dumps(part.arguments).decode())})"
        case ToolResult():
            outcome = " denied" if part.denied else " failed" * part.is_error
            return f"<- {part.name}{outcome}: {_short(part.content)}"
        case ProviderPart(tool_name=str(name)):
            return f"-> {name}, run by the provider"
    return f"[{part.type}]" if part.type in ("image", "file") else ""


def _short(text: str) -> str:
    line = " ".join(text[:400].split())
    return line if len(text) <= 200 else line[:200] + "..."
