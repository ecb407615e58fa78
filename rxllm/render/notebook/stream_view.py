"""One stream's events, as the pieces of HTML that tell what has happened so far."""

from itertools import chain

from msgspec.structs import replace

from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    LoopEnd,
    OfTool,
    StepEnd,
    StepStart,
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UserInput,
    whole_part,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolResult
from rxllm.protocol.usage import Usage
from rxllm.render.notebook.blocks import Block, Prose, Refused, Thought, said
from rxllm.render.notebook.card import Card
from rxllm.render.notebook.markup import AMBER, BLUE, QUIET, RED, RULE, div, dot, facts, fold, notice
from rxllm.render.terminal import CUT_BY, counted, summary, trying_again

_PLAIN_BLOCKS: dict[str, type[Block]] = {"reasoning": Thought, "refusal": Refused}


class Step:
    """The blocks of one message. `cards` is shared with other steps, where the results of calls arrive."""

    def __init__(self, cards: dict[str, Card], compacting: bool = False) -> None:
        self.blocks: list[Block] = []
        self.end: StepEnd | None = None
        self._cards, self._compacting = cards, compacting
        self._open: dict[int, Block] = {}

    def feed(self, event: ContentStart | Delta | ContentEnd) -> None:
        """Takes an event of one of the message's parts."""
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
        """Takes a whole message, in place of its events."""
        for index, part in enumerate(message.content):
            self._finish(ContentEnd(index, part))
        for waiting in message.waiting:
            if card := self._cards.get(waiting.call.id):
                card.part, card.waits_for = waiting.call, waiting.reason

    def pieces(self) -> list[str]:
        """The parts, and a notice if the step ended in an unusual way."""
        pieces, end = list(chain.from_iterable(block.pieces() for block in self.blocks)), self.end
        if end and end.retrying:
            why = f"{end.error.kind}: {end.error.message}" if end.error else end.reason or ""
            withdrawn = _folded("Withdrawn output", pieces, AMBER, "opacity:.65")
            return [notice(AMBER, trying_again(end).capitalize(), why) + withdrawn]
        if self._compacting:
            if not end or end.status not in ("failed", "cancelled"):
                return [_compaction_notice(end) + _folded("Summary", pieces, BLUE)]
            pieces = [notice(AMBER, "The conversation was not compacted")]
        if end and end.error:
            pieces.append(notice(RED, end.error.kind, end.error.message))
        if end:
            pieces += cut_notice(end.status, end.reason)
        if end and end.needs_compaction:
            pieces.append(notice(BLUE, "The context window is full"))
        return pieces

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


def cut_notice(status: str | None, reason: str | None) -> list[str]:
    """A notice for an answer that its length or a filter has cut, and none for any other."""
    why = CUT_BY.get(reason or "") if status == "incomplete" else None
    return [notice(AMBER, "The answer was cut short", why)] if why else []


def loop_notice(end: LoopEnd) -> list[str]:
    """A notice for a loop that ended before the model had finished, and for input that it never sent."""
    notices = []
    if end.pending:
        calls = ", ".join(f"{call.name} ({call.id})" for call in end.pending)
        notices.append(
            notice(AMBER, "Waiting for a decision", f"on {calls}. Run the loop again with decisions=.")
        )
    elif end.reason not in ("stop", "failed", "cancelled", *CUT_BY):  # those have notices of their own
        notices.append(notice(AMBER, f"The loop stopped: {end.reason}", end.detail or ""))
    return notices + [notice(AMBER, "Too late to be sent", message.text) for message in end.undelivered]


def _folded(title: str, pieces: list[str], colour: str, style: str = "") -> str:
    return fold(title, div(style, *pieces), colour=colour) if pieces else ""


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
    """A whole stream. A sub-agent's events go to a view of their own, under the card of its call."""

    def __init__(self, label: str | None = None, *, is_nested: bool = False) -> None:
        self._label, self._is_nested = label, is_nested
        self._cards: dict[str, Card] = {}  # the calls that have no result yet
        self._past: list[str] = []  # steps that can no longer change
        self._step = Step(self._cards)
        self._after_step: list[str] = []
        self._model: str | None = None  # of the latest answer
        self._steps = 0
        self._last: StepEnd | None = None
        self._usage: Usage | None = None
        self._loop_end: LoopEnd | None = None
        self._has_started = self._ended = False

    def feed(self, event: Event) -> None:
        """Takes the stream's next event."""
        if isinstance(event, ContentStart | Delta | ContentEnd):
            self._step.feed(event)
        elif isinstance(event, StepStart):
            self._start_step(event)
        elif isinstance(event, StepEnd):
            self._end_step(event)
        elif isinstance(event, OfTool) and (card := self._cards.get(event.call_id)):
            _update(card, event)
        elif isinstance(event, UserInput):
            heading = div(QUIET, "Added while running")
            self._after_step.append(div("margin:10px 0 0", heading, said(event.message)))
        elif isinstance(event, LoopEnd):
            self._loop_end, self._ended = event, True
            if not (self._is_nested and event.pending):  # the outer loop says what to decide
                self._after_step += loop_notice(event)

    def close(self) -> None:
        """No more events will come."""
        self._ended = True
        abandon(self._cards)

    def pieces(self) -> list[str]:
        """All that has happened. The last piece is a line of facts about the stream."""
        return [*self._past, *self._step.pieces(), *self._after_step, self._footer()]

    def _start_step(self, start: StepStart) -> None:
        # If a stock operator dropped the first step.start, one comes after the deltas, to close their step.
        if self._has_started or self._step.end or not self._step.blocks:
            abandon(self._cards)
            self._past += self._step.pieces() + self._after_step
            self._step, self._after_step = Step(self._cards, start.purpose == "compaction"), []
        self._model = start.model if start.purpose == "answer" else self._model
        self._loop_end, self._has_started, self._ended = None, True, False

    def _end_step(self, end: StepEnd) -> None:
        if not self._step.blocks:  # the stream held only the step's end
            self._step.fill(end.message)
        self._step.end = end
        if end.purpose != "resume":  # which makes no request
            self._last = end
            self._model = self._model or end.message.model
            self._steps += 1
        if usage := end.usage:
            self._usage = self._usage + usage if self._usage else usage

    def _footer(self) -> str:
        """Tokens and cost are of all steps. Speed is of the last."""
        model = None if self._model == self._label else self._model  # the heading has it already
        known = [model, counted(self._steps, "step") if self._steps > 1 else None]
        if last := self._last:
            last = replace(last, usage=self._usage, status=last.status if self._ended else "completed")
            if totals := self._loop_end:  # they include sub-agents
                last = replace(
                    last, usage=totals.usage or last.usage, total_cost=totals.total_cost or last.total_cost
                )
            known += summary(last).split(", ")
        html = facts(known) if self._ended else dot(BLUE) + facts([self._activity(), *known])
        return div(
            "margin:4px 0 0" if self._is_nested else f"margin:10px 0 6px;padding-top:5px;border-top:{RULE}",
            html,
        )

    def _activity(self) -> str | None:
        if any(card.is_running for card in self._cards.values()):
            return "running tools"
        if end := self._step.end:
            return "waiting to try again" if end.retrying else None
        return "streaming" if self._step.blocks else "waiting for the model"


def _update(card: Card, event: OfTool) -> None:
    match event:
        case ToolStart():
            card.started = True
        case ToolProgress():
            card.started, card.progress = True, event.value
        case ToolEvent():
            card.started, card.sub_agent = True, card.sub_agent or StreamView(is_nested=True)
            card.sub_agent.feed(event.event)
        case ToolEnd():
            card.end = event
        case ToolWaiting():  # a hook may have changed the arguments, and these are the ones to approve
            card.part, card.waits_for = event.call, event.reason
    card.changed()
