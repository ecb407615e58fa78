"""One stream's events, as the HTML that tells what has happened so far."""

from msgspec.structs import replace

from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    LoopEnd,
    StepEnd,
    StepStart,
    ToolProgress,
    ToolStart,
    whole_part,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolResult
from rxllm.protocol.usage import Usage
from rxllm.render.notebook.blocks import Block, Card, Prose, Refused, Thought, counted
from rxllm.render.notebook.markup import AMBER, BLUE, RED, RULE, div, dot, facts, fold, notice
from rxllm.render.terminal import summary

_PLAIN_BLOCKS: dict[str, type[Block]] = {"reasoning": Thought, "refusal": Refused}


class Step:
    """The blocks of one message. `cards` is shared with other steps, where the results of calls arrive."""

    def __init__(self, cards: dict[str, Card], compacting: bool = False) -> None:
        self.blocks: list[Block] = []
        self.end: StepEnd | None = None
        self._cards, self._compacting = cards, compacting
        self._open: dict[int, Block] = {}

    def feed(self, event: ContentStart | Delta | ContentEnd) -> None:
        if isinstance(event, ContentStart):
            if event.content_type != "tool-result":
                self._open[event.index] = self._begin(event.content_type, event.call_id, event.name)
        elif isinstance(event, ContentEnd):
            self._finish(event)
        else:
            if event.index not in self._open:  # a stock operator dropped its content.start
                kind = event.type.removesuffix(".delta")
                self._open[event.index] = self._begin(kind, getattr(event, "call_id", None), None)
            self._open[event.index].add(event.delta)

    def fill(self, message: Message) -> None:
        for index, part in enumerate(message.content):
            self._finish(ContentEnd(index, part))

    def html(self) -> str:
        html, end = "".join([block.html() for block in self.blocks]), self.end
        if end and end.retrying:
            why = f"{end.error.kind}: {end.error.message}" if end.error else end.reason or ""
            withdrawn = html and fold("Withdrawn output", div("opacity:.65", html), colour=AMBER)
            return notice(AMBER, "Trying again", why) + withdrawn
        if self._compacting:
            if not end or end.status not in ("failed", "cancelled"):
                return _compaction_notice(end) + (html and fold("Summary", html, colour=BLUE))
            html = notice(AMBER, "The conversation was not compacted")
        if end and end.error:
            html += notice(RED, end.error.kind, end.error.message)
        if end and end.needs_compaction:
            html += notice(BLUE, "The context window is full")
        return html

    def _begin(self, kind: str, call_id: str | None, name: str | None) -> Block:
        if kind == "text" or (self._compacting and kind == "reasoning"):  # a summary streams as reasoning
            prose = self.blocks[-1] if self.blocks else None
            if not isinstance(prose, Prose):
                self.blocks.append(prose := Prose())
            return prose.next_passage()
        if kind in ("tool-call", "tool-result"):
            self._cards[call_id or ""] = card = Card(name or "tool")
            self.blocks.append(card)
        else:
            self.blocks.append(_PLAIN_BLOCKS.get(kind, Block)())
        return self.blocks[-1]

    def _finish(self, event: ContentEnd) -> None:
        part = event.content
        if isinstance(part, ToolResult):
            if part.call_id not in self._cards:
                self._begin(part.type, part.call_id, part.name)
            card = self._cards.pop(part.call_id)
            card.result = part
            card.changed()
        else:
            start = whole_part(event.index, part)[0]
            block = self._open.pop(event.index, None) or self._begin(part.type, start.call_id, start.name)
            block.finish(part)


def _compaction_notice(end: StepEnd | None) -> str:
    if end is None:
        return notice(BLUE, "Compacting the conversation…")
    return notice(BLUE, "The conversation was compacted", "" if end.sent else "by clearing old tool outputs")


def abandon(cards: dict[str, Card]) -> None:
    """No result will come for these calls."""
    while cards:
        card = cards.popitem()[1]
        card.abandoned = True
        card.changed()


class StreamView:
    def __init__(self, label: str | None = None) -> None:
        self._label = label
        self._cards: dict[str, Card] = {}  # the calls that have no result yet
        self._past: list[str] = []  # steps that can no longer change
        self._step = Step(self._cards)
        self._model: str | None = None  # of the latest answer
        self._steps = 0
        self._last: StepEnd | None = None
        self._usage: Usage | None = None
        self._stopped = ""
        self.ended = False

    def feed(self, event: Event) -> None:
        match event:
            case StepStart():
                abandon(self._cards)
                self._past.append(self._step.html())
                self._step = Step(self._cards, event.purpose == "compaction")
                self._model = event.model if event.purpose == "answer" else self._model
            case StepEnd():
                self._end_step(event)
            case ToolStart() | ToolProgress():
                if card := self._cards.get(event.call_id):
                    card.running, card.progress = True, getattr(event, "value", None)
                    card.changed()
            case LoopEnd():
                self.ended = True
                if event.reason not in ("stop", "failed"):
                    self._stopped = notice(AMBER, f"The loop stopped: {event.reason}", event.detail or "")
            case _ if isinstance(event, ContentStart | Delta | ContentEnd):
                self._step.feed(event)

    def close(self) -> None:
        self.ended = True
        abandon(self._cards)

    def html(self) -> str:
        return "".join([*self._past, self._step.html(), self._stopped, self._footer()])

    def _end_step(self, end: StepEnd) -> None:
        if not self._step.blocks:  # the stream held only the step's end
            self._step.fill(end.message)
        self._step.end = self._last = end
        self._model = self._model or end.message.model
        self._steps += 1
        if usage := end.usage:
            self._usage = self._usage + usage if self._usage else usage

    def _footer(self) -> str:
        """Tokens and cost are of all steps. Speed is of the last."""
        model = None if self._model == self._label else self._model  # or else it heads the column
        known = [model, counted(self._steps, "step") if self._steps > 1 else None]
        if last := self._last:
            finished = last if self.ended else replace(last, status="completed")
            known += summary(replace(finished, usage=self._usage)).split(", ")
        html = facts(known) if self.ended else dot(BLUE) + facts([self._activity(), *known])
        return div(f"margin:10px 0 2px;padding-top:5px;border-top:{RULE}", html)

    def _activity(self) -> str | None:
        if any(card.running for card in self._cards.values()):
            return "running tools"
        if self._step.end:
            return None
        return "streaming" if self._step.blocks else "waiting for the model"
