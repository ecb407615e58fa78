"""A tool call on the page, from its first fragment to its result."""

from typing import Any, Protocol

from rxllm.parsing.partial_json import PartialJson
from rxllm.protocol.events import Event, ToolEnd
from rxllm.protocol.messages import WaitReason
from rxllm.protocol.parts import UNKNOWN_OUTCOME, ToolCall, ToolResult
from rxllm.render.notebook.blocks import DATA, MOST_DATA, Block, as_text, attachment
from rxllm.render.notebook.markup import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    MONO,
    QUIET,
    RED,
    RULE,
    VIOLET,
    clipped,
    div,
    dot,
    span,
    tint,
)
from rxllm.render.terminal import WAITS_FOR

# The endings of the tool runner's own error messages. These do not mean that the tool failed.
_NOT_FAILURES = {
    "It could not be stopped, and may still finish.": "outcome unknown",
    UNKNOWN_OUTCOME: "outcome unknown",
    "It may have done part of its work.": "stopped",
    "before it started, and did nothing.": "not run",
}
_SUB_AGENT = f"margin-left:12px;padding:1px 0 0 14px;border-left:2px solid rgba({VIOLET},.55)"


class SubAgent(Protocol):
    """The view of a stream that a tool returned."""

    def feed(self, event: Event) -> None: ...
    def close(self) -> None: ...
    def pieces(self) -> list[str]: ...


class Card(Block):
    """Shows a call's arguments, state and result. Any sub-agent's work and pictures go below it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.started = self.abandoned = False
        self.progress: Any = None
        self.end: ToolEnd | None = None
        self.result: ToolResult | None = None
        self.waits_for: WaitReason | None = None
        self.sub_agent: SubAgent | None = None
        self._partial = PartialJson()

    @property
    def is_running(self) -> bool:
        return self.started and not (self.end or self.result or self.waits_for or self.abandoned)

    def add(self, delta: str) -> None:
        super().add(delta)
        self._partial.feed(delta)

    def changed(self) -> None:
        super().changed()
        if self.sub_agent and (self.end or self.result or self.waits_for or self.abandoned):
            self.sub_agent.close()

    def draw(self) -> list[str]:
        pieces = [self._card(self.part if isinstance(self.part, ToolCall) else None)]
        if self.sub_agent:
            first, *rest = self.sub_agent.pieces()
            heading = div(f"{QUIET};padding-top:6px", "Sub-agent ", clipped(self._name, 200))
            pieces += [div(_SUB_AGENT, piece) for piece in (heading + first, *rest)]
        return pieces + [attachment(part) for part in (self.result.attachments if self.result else ())]

    def _card(self, call: ToolCall | None) -> str:
        state, colour = self._state(call)
        pill = f"font-size:11.5px;padding:1px 9px;border-radius:10px;white-space:nowrap;{tint(colour, 0.15)}"
        name = div(f"{MONO};font-weight:600", clipped(call.name if call else self._name, 200))
        header = div(
            f"display:flex;gap:14px;align-items:baseline;padding:6px 12px;{tint(GREY, 0.08)}",
            div("flex:1 1 0;min-width:0;display:flex;flex-wrap:wrap;gap:0 14px", name, self._arguments(call)),
            span(pill, dot(colour), state),
        )
        outcome = self._outcome(call)
        body = outcome and div(f"{DATA};padding:6px 12px;border-top:{RULE}", outcome)
        edge = f"1px solid rgb({AMBER})" if self.waits_for else RULE
        return div(f"margin:8px 0 0;border:{edge};border-radius:8px;overflow:hidden", header, body)

    def _state(self, call: ToolCall | None) -> tuple[str, str]:
        if call and call.arguments is None:
            return "invalid", RED
        if self.result and self.result.denied:
            return "denied", GREY
        if self.waits_for and not self.result:
            return f"waits for {WAITS_FOR[self.waits_for]}", AMBER
        if self.result:
            return _ended(self.result.content if self.result.is_error else None)
        if self.end:
            return _ended(self.end.error)
        if self.abandoned:  # a thread cannot be stopped, so the tool may run on, or may have ended
            return ("outcome unknown", AMBER) if self.started else ("no result", GREY)
        return ("running", BLUE) if self.started else ("pending", GREY)

    def _arguments(self, call: ToolCall | None) -> str:
        arguments = call.arguments if call else self._partial.value
        if not isinstance(arguments, dict):
            return div(DATA, clipped(call.arguments_text if call else self.so_far(), MOST_DATA))
        return "".join(
            div(DATA, span("opacity:.65", clipped(str(name), 200), ": "), clipped(as_text(value), MOST_DATA))
            for name, value in arguments.items()
        )

    def _outcome(self, call: ToolCall | None) -> str:
        if self.result:
            return span("opacity:.65", "→ ") + clipped(self.result.content, MOST_DATA)
        if error := (call and call.error) or (self.end and self.end.error):
            return clipped(error, MOST_DATA)
        if self.progress is None or not self.is_running:
            return ""
        return span("opacity:.65", clipped(str(self.progress), MOST_DATA))


def _ended(error: str | None) -> tuple[str, str]:
    if error is None:
        return "done", GREEN
    state = next((state for ending, state in _NOT_FAILURES.items() if error.endswith(ending)), None)
    return (state, AMBER) if state else ("failed", RED)
