"""The rich reprs of messages, transcripts and results."""

from collections.abc import Mapping

from rxllm.protocol.events import LoopEnd, StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Transcript
from rxllm.render.notebook.blocks import said
from rxllm.render.notebook.card import Card
from rxllm.render.notebook.markup import (
    QUIET,
    RED,
    RULE,
    VIOLET,
    columns,
    div,
    facts,
    fold,
    notice,
    page,
    text,
)
from rxllm.render.notebook.stream_view import Step, StreamView, abandon, cut_notice, loop_notice
from rxllm.render.terminal import spending


def html_of(value: Message | Transcript | StepEnd | LoopEnd | Mapping[str, StepEnd]) -> str:
    """The HTML that a notebook shows for a value."""
    match value:
        case Message():
            return page(_conversation(Transcript((value,))))
        case Transcript():
            return page(_conversation(value) or facts(["An empty transcript"]))
        case StepEnd():
            return page(_result(value))
        case LoopEnd():
            totals = facts([value.reason, *spending(value.usage, None, value.total_cost)])
            footer = div(f"margin:10px 0 6px;padding-top:5px;border-top:{RULE}", totals)
            return page("".join([_conversation(value.transcript), *loop_notice(value), footer]))
    return page(columns({label: _result(end, label) for label, end in value.items()}))


def _result(end: StepEnd, label: str | None = None) -> str:
    view = StreamView(label)
    view.feed(end)
    view.close()
    return "".join(view.pieces())


def _conversation(transcript: Transcript) -> str:
    cards: dict[str, Card] = {}
    steps = [Step(cards) for _ in transcript]
    for step, message in zip(steps, transcript, strict=True):
        if message.role in ("assistant", "tool"):
            step.fill(message)
    abandon(cards)
    return "".join(_turn(message, step.pieces()) for step, message in zip(steps, transcript, strict=True))


def _turn(message: Message, pieces: list[str]) -> str:
    if message.role in ("system", "user"):
        pieces = [said(message)]
    elif message.role == "tool" and not pieces:  # its results are on the cards of their calls
        return ""
    for waiting in message.waiting:
        if waiting.messages:
            inner = _conversation(Transcript(waiting.messages))
            pieces.append(fold(f"Sub-agent {waiting.call.name}", inner, colour=VIOLET, open=True))
    if message.error:
        pieces.append(notice(RED, message.error.kind, message.error.message))
    pieces += cut_notice(message.status, message.reason)
    ending = None if message.status in (None, "completed") else message.status
    if notes := [note for note in (message.model, ending, ending and message.reason) if note]:
        pieces.append(div("margin:4px 0 0", facts(dict.fromkeys(notes))))
    role = div(f"flex:0 0 68px;padding-top:10px;{QUIET}", text(message.role))
    return div("display:flex;margin:0 0 6px", role, div("flex:1 1 0;min-width:0", *pieces))
