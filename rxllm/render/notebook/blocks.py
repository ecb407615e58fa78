"""What each kind of part looks like. A block takes a part's deltas, and then the finished part."""

from base64 import b64encode
from typing import Any

from rxllm.parsing.partial_json import PartialJson
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import Citation, File, Image, Part, ProviderPart, Text, ToolCall, ToolResult
from rxllm.render.notebook import markdown
from rxllm.render.notebook.markup import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    MONO,
    QUIET,
    RED,
    RULE,
    VERBATIM,
    VIOLET,
    clipped,
    div,
    dot,
    fold,
    link,
    notice,
    span,
    text,
    tint,
)

_MOST_DATA = 4000  # characters of a tool's argument or result
_DATA = f"{MONO};{VERBATIM};max-height:220px;overflow:auto"
_THOUGHT_IN_VIEW = 500
_LARGEST_IMAGE = 5_000_000
_RASTER_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # not SVG, which is a document
_SUPERSCRIPT = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Block:
    """Its HTML is kept until it changes."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.part: Part | None = None
        self._html: str | None = None

    def add(self, delta: str) -> None:
        self.pieces.append(delta)
        self.changed()

    def finish(self, part: Part) -> None:
        self.part, self.pieces = part, [getattr(part, "text", "")]
        self.changed()

    def changed(self) -> None:
        self._html = None

    def so_far(self) -> str:
        self.pieces = ["".join(self.pieces)]
        return self.pieces[0]

    def html(self) -> str:
        if self._html is None:
            self._html = self.draw()
        return self._html

    def draw(self) -> str:
        match self.part:
            case Image() | File():
                return attachment(self.part)
            case ProviderPart(kind=kind, data=data, tool_name=name):
                title = f"{name}, run by the provider" if name else kind
                return fold(title, div(_DATA, clipped(_json(data), _MOST_DATA)))
        return ""


class Passage(Block):
    """One text part of a `Prose`."""

    def __init__(self, prose: "Prose") -> None:
        super().__init__()
        self._prose = prose

    def changed(self) -> None:
        self._prose.changed()


class Prose(Block):
    """Text parts that follow each other. Anthropic starts a new one for each citation, in mid-sentence."""

    def __init__(self) -> None:
        super().__init__()
        self._passages: list[Passage] = []
        self._growing = markdown.Growing()

    def next_passage(self) -> Passage:
        self._passages.append(Passage(self))
        return self._passages[-1]

    def draw(self) -> str:
        sources: dict[tuple[str | None, str], int] = {}
        source = "".join(
            _with_marks(passage.part, sources) if isinstance(passage.part, Text) else passage.so_far()
            for passage in self._passages
        )
        finished = all(passage.part for passage in self._passages)
        html = markdown.render(source) if finished else self._growing.render(source)
        listed = [div("", f"{number}. ", link(url, title)) for (url, title), number in sources.items()]
        return html + (div("font-size:12px;margin:6px 0", *listed) if listed else "")


def _with_marks(part: Text, sources: dict[tuple[str | None, str], int]) -> str:
    """The text with a raised number after each cited span. Sources that are new are added to `sources`."""
    marks: dict[int, dict[int, None]] = {}
    for citation in part.citations:
        number = sources.setdefault((citation.url, _title(citation)), len(sources) + 1)
        end = len(part.text) if citation.end is None else min(max(citation.end, 0), len(part.text))
        marks.setdefault(end, {})[number] = None
    pieces, start = [], 0
    for end, numbers in sorted(marks.items()):
        cited = part.text[start:end].rstrip()
        mark = "".join(f"⁽{number}⁾" for number in numbers).translate(_SUPERSCRIPT)
        pieces += [cited, "" if cited.endswith(("```", "|")) else mark]  # a mark would undo a fence or a row
        start += len(cited)
    return "".join(pieces) + part.text[start:]


def _title(citation: Citation) -> str:
    return (citation.title or citation.url or citation.cited_text or "Untitled source")[:200]


class Thought(Block):
    """Open, at its latest lines, while the model thinks. Folded afterwards."""

    def draw(self) -> str:
        thought, style = self.so_far().strip(), "font-size:13px;opacity:.8"
        if self.part is None:
            latest = "… " * (len(thought) > _THOUGHT_IN_VIEW) + thought[-_THOUGHT_IN_VIEW:]
            return fold("Thinking…", div(f"{style};{VERBATIM}", text(latest)), colour=VIOLET, open=True)
        if not thought:
            return div(f"{QUIET};margin:8px 0", "Reasoning, not shown by the provider")
        title = f"Reasoning · {counted(len(thought.split()), 'word')}"
        return fold(title, div(style, markdown.render(thought)), colour=VIOLET)


class Refused(Block):
    def draw(self) -> str:
        return notice(AMBER, "Refused", self.so_far())


class Card(Block):
    """A tool call, from its first fragment to its result."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.running = self.abandoned = False
        self.progress: Any = None
        self.result: ToolResult | None = None
        self._partial = PartialJson()

    def add(self, delta: str) -> None:
        super().add(delta)
        self._partial.feed(delta)

    def draw(self) -> str:
        call = self.part if isinstance(self.part, ToolCall) else None
        state, colour = self._state(call)
        pill = f"font-size:11.5px;padding:1px 9px;border-radius:10px;white-space:nowrap;{tint(colour, 0.15)}"
        name = div(f"{MONO};font-weight:600", clipped(call.name if call else self._name, 200))
        header = div(
            f"display:flex;gap:14px;align-items:baseline;padding:6px 12px;{tint(GREY, 0.08)}",
            div("flex:1 1 0;min-width:0;display:flex;flex-wrap:wrap;gap:0 14px", name, self._arguments(call)),
            span(pill, dot(colour), state),
        )
        outcome = self._outcome(call)
        body = outcome and div(f"{_DATA};padding:6px 12px;border-top:{RULE}", outcome)
        return div(f"margin:8px 0;border:{RULE};border-radius:8px;overflow:hidden", header, body)

    def _state(self, call: ToolCall | None) -> tuple[str, str]:
        if call and call.arguments is None:
            return "invalid", RED
        if self.result:
            return ("failed", RED) if self.result.is_error else ("done", GREEN)
        if self.abandoned:
            return ("stopped", AMBER) if self.running else ("no result", GREY)
        return ("running", BLUE) if self.running else ("pending", GREY)

    def _arguments(self, call: ToolCall | None) -> str:
        arguments = call.arguments if call else self._partial.value
        if not isinstance(arguments, dict):
            return div(_DATA, clipped(call.arguments_text if call else self.so_far(), _MOST_DATA))
        return "".join(
            div(_DATA, span("opacity:.65", clipped(str(name), 200), ": "), clipped(_json(value), _MOST_DATA))
            for name, value in arguments.items()
        )

    def _outcome(self, call: ToolCall | None) -> str:
        if result := self.result:
            content = clipped(result.content, _MOST_DATA)
            return span("opacity:.65", "→ ") + content + "".join(map(attachment, result.attachments))
        if call and call.error:
            return clipped(call.error, _MOST_DATA)
        return "" if self.progress is None else span("opacity:.65", clipped(str(self.progress), _MOST_DATA))


def attachment(part: Image | File) -> str:
    """A picture only if its bytes are here. Fetching a URL would tell its host whatever the URL holds."""
    data = part.data
    if data and part.media_type in _RASTER_TYPES and len(data) <= _LARGEST_IMAGE:
        style = "display:block;max-width:100%;max-height:320px;margin:8px 0;border-radius:8px"
        source = f"data:{part.media_type};base64,{b64encode(data).decode()}"
        return f'<img alt="image" style="{style}" src="{source}">'
    known = (getattr(part, "name", None), part.media_type, data and counted(len(data), "byte"), part.url)
    label = f"[{part.type}: {', '.join(fact[:200] for fact in known if fact)}]"
    return div("margin:8px 0;font-size:13px", link(part.url, label))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _json(value: Any) -> str:
    return value if isinstance(value, str) and value else dumps(value).decode()
