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
)
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ProviderPart, ToolCall, ToolResult
from rxllm.runtime.sink import ResultSink, message_of

# C0 and C1 controls but tab and line feed, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda mark: "" if mark[0] == "\r" else ascii(mark[0])[1:-1], text)


def escaped_json(encoded: bytes) -> str:
    """The same JSON value, safe to print. JSON itself lets DEL and the C1 controls stand raw."""
    return _CONTROL.sub(lambda mark: f"\\u{ord(mark[0]):04x}", encoded.decode())


def summary(end: StepEnd) -> str:
    """One line of tokens, speed and cost, as far as they are known."""
    facts = [] if end.status == "completed" else list(dict.fromkeys([end.status, end.reason or end.status]))
    if usage := end.usage:
        counts = ((usage.input_tokens, "in"), (usage.output_tokens, "out"))
        facts += [f"{count:,} tokens {way}" for count, way in counts if count is not None]
    if end.timings and end.timings.tokens_per_second:
        facts.append(f"{end.timings.tokens_per_second:,.0f} tokens/s")
    if cost := end.total_cost:
        facts.append(f"{'about ' * cost.estimated}${cost.total:.6f}")
    return ", ".join(facts)


class Printing(ResultSink[Message]):
    def __init__(self, answer: TextIO, notes: TextIO) -> None:
        self._answer, self._notes = answer, notes
        self._dim = notes.isatty() and not os.environ.get("NO_COLOR")
        self._mid_line: TextIO | None = None
        self._thinking = False

    def saw(self, event: Event) -> None:
        match event:
            case TextDelta() | RefusalDelta():
                self._write(event.delta, self._answer, aside=False)
            case ReasoningDelta():
                self._write(event.delta, self._notes, aside=True)
            case ContentEnd():
                self._note(_describe(event.content))
            case LoopEnd() if event.reason not in ("stop", "failed", "cancelled"):
                self._note(f"[the loop stopped: {event.detail or event.reason}]")
            case StepEnd(retrying=True):
                why = event.error.message if event.error else event.reason
                self._note(
                    f"[{'the output above is withdrawn; ' * bool(event.message.content)}trying again: {why}]"
                )
            case StepEnd(purpose="compaction"):
                self._note("[the conversation was compacted]" if event.status == "completed" else "")
            case StepEnd():
                self._end_line()
                if not event.error and (line := summary(event)):
                    self._note(f"[{line}]")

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


def _describe(part: Part) -> str:
    match part:
        case ToolCall(arguments=None):
            return f"-> {part.name}: {part.error}"
        case ToolCall():
            return f"-> {part.name}({_short(dumps(part.arguments).decode())})"
        case ToolResult():
            return f"<- {part.name}{' failed' * part.is_error}: {_short(part.content)}"
        case ProviderPart(tool_name=str(name)):
            return f"-> {name}, run by the provider"
    return f"[{part.type}]" if part.type in ("image", "file") else ""


def _short(text: str) -> str:
    line = " ".join(text[:400].split())
    return line if len(text) <= 200 else line[:200] + "..."
