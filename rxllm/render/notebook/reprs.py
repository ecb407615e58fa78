"""The rich reprs of messages, transcripts and results."""

from collections.abc import Mapping
from typing import Any

from rxllm.protocol.events import StepEnd
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Text
from rxllm.protocol.transcript import Transcript
from rxllm.render.notebook.blocks import Card, counted
from rxllm.render.notebook.markup import (
    BLUE,
    GREY,
    QUIET,
    VERBATIM,
    columns,
    div,
    facts,
    fold,
    page,
    text,
    tint,
)
from rxllm.render.notebook.stream_view import Step, StreamView, abandon


def html_of(value: Message | Transcript | StepEnd | Mapping[str, StepEnd]) -> str:
    match value:
        case Message():
            return page(_conversation(Transcript((value,))))
        case Transcript():
            return page(_conversation(value) or facts(["An empty transcript"]))
        case StepEnd():
            return page(_result(value))
    return page(columns({label: _result(end, label) for label, end in value.items()}))


def _result(end: StepEnd, label: str | None = None) -> str:
    view = StreamView(label)
    view.feed(end)
    view.close()
    return view.html()


def _conversation(transcript: Transcript) -> str:
    cards: dict[str, Card] = {}
    steps = [Step(cards) for _ in transcript]
    for step, message in zip(steps, transcript, strict=True):
        # What people write is not Markdown, and is shown as it was sent.
        verbatim = message.role in ("system", "user")
        step.fill(Message("user", _attachments(message)) if verbatim else message)
    abandon(cards)
    return "".join(_turn(message, step.html()) for step, message in zip(steps, transcript, strict=True))


def _attachments(message: Message) -> tuple[Any, ...]:
    return tuple(part for part in message.content if not isinstance(part, Text))


def _turn(message: Message, html: str) -> str:
    if message.role == "system":
        html = _instructions(message)
    elif message.role == "user":
        bubble = f"display:inline-block;max-width:90%;padding:6px 12px;border-radius:10px;{tint(BLUE, 0.12)}"
        html = div(f"{bubble};margin:4px 0;{VERBATIM}", text(message.text), html)
    elif message.role == "tool" and not html:  # its results are on the cards of their calls
        return ""
    ending = None if message.status in (None, "completed") else message.status
    if notes := [note for note in (message.model, ending, ending and message.reason) if note]:
        html += div("", facts(dict.fromkeys(notes)))
    role = div(f"flex:0 0 68px;padding-top:10px;{QUIET}", text(message.role))
    return div("display:flex;margin:2px 0", role, div("flex:1 1 0;min-width:0", html))


def _instructions(message: Message) -> str:
    sections = (message.sections or {}).items()
    lines = [
        message.text,
        *(f"[{name}] {'(deleted)' if body is None else body}" for name, body in sections),
        *(f"[adds the tool {tool.name}]" for tool in message.add_tools),
        *(f"[removes the tool {name}]" for name in message.remove_tools),
    ]
    whole = "\n".join(filter(None, lines))
    html = div(f"margin:8px 0;font-size:13px;opacity:.8;{VERBATIM}", text(whole))
    return html if len(whole) < 400 else fold(counted(len(whole.split()), "word"), html, colour=GREY)
