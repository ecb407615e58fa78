"""What each kind of part looks like. A block takes a part's deltas, and then the finished part.

It is drawn as a list of pieces of HTML, so that those which have not changed can stay on the page.
"""

from base64 import b64encode
from typing import Any

from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Citation, File, Image, Part, ProviderPart, Text
from rxllm.render.notebook import markdown
from rxllm.render.notebook.markup import (
    AMBER,
    BLUE,
    GREY,
    MONO,
    QUIET,
    VERBATIM,
    VIOLET,
    clipped,
    div,
    fold,
    link,
    notice,
    text,
    tint,
)
from rxllm.render.terminal import counted

MOST_DATA = 4000  # characters of a tool's argument or result
DATA = f"{MONO};{VERBATIM};max-height:220px;overflow:auto"
_THOUGHT_IN_VIEW = 500
_LARGEST_IMAGE = 5_000_000
_RASTER_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # not SVG, which is a document
_SUPERSCRIPT = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Block:
    """A part on the page. Its pieces are kept until it changes."""

    def __init__(self) -> None:
        self._deltas: list[str] = []
        self.part: Part | None = None
        self._pieces: list[str] | None = None

    def add(self, delta: str) -> None:
        self._deltas.append(delta)
        self.changed()

    def finish(self, part: Part) -> None:
        self.part, self._deltas = part, [getattr(part, "text", "")]
        self.changed()

    def changed(self) -> None:
        self._pieces = None

    def so_far(self) -> str:
        self._deltas = ["".join(self._deltas)]
        return self._deltas[0]

    def pieces(self) -> list[str]:
        if self._pieces is None:
            self._pieces = self.draw()
        return self._pieces

    def draw(self) -> list[str]:
        match self.part:
            case Image() | File():
                return [attachment(self.part)]
            case ProviderPart(kind=kind, data=data, tool_name=name):
                title = f"{name}, run by the provider" if name else kind
                return [fold(title, div(DATA, clipped(as_text(data), MOST_DATA)))]
        return []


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
        self._growing, self._source = markdown.Growing(), ""

    def next_passage(self) -> Passage:
        self._passages.append(Passage(self))
        return self._passages[-1]

    def draw(self) -> list[str]:
        sources: dict[tuple[str | None, str], int] = {}
        source = "".join(
            _with_marks(passage.part, sources) if isinstance(passage.part, Text) else passage.so_far()
            for passage in self._passages
        )
        if not source.startswith(self._source):  # a citation's mark has come in
            self._growing, self._source = markdown.Growing(), ""
        pieces = self._growing.add(source[len(self._source) :])
        self._source = source
        listed = [div("", f"{number}. ", link(url, title)) for (url, title), number in sources.items()]
        return [*pieces, div("font-size:12px;margin:6px 0 0", *listed)] if listed else pieces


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

    def draw(self) -> list[str]:
        thought, style = self.so_far().strip(), "font-size:13px;opacity:.8"
        if self.part is None:
            latest = "… " * (len(thought) > _THOUGHT_IN_VIEW) + thought[-_THOUGHT_IN_VIEW:]
            return [fold("Thinking…", div(f"{style};{VERBATIM}", text(latest)), colour=VIOLET, open=True)]
        if not thought:
            return [div(f"{QUIET};margin:8px 0 0", "Reasoning, not shown by the provider")]
        title = f"Reasoning · {counted(len(thought.split()), 'word')}"
        return [fold(title, div(style, markdown.render(thought)), colour=VIOLET)]


class Refused(Block):
    """The model's refusal to answer."""

    def draw(self) -> list[str]:
        return [notice(AMBER, "Refused", self.so_far())]


def said(message: Message) -> str:
    """What a person or the system said. It is not Markdown, and is shown as it was sent."""
    if message.role == "system":
        return _instructions(message)
    bubble = f"display:inline-block;max-width:90%;padding:6px 12px;border-radius:10px;{tint(BLUE, 0.12)}"
    attached = (attachment(part) for part in message.content if isinstance(part, Image | File))
    return div(f"{bubble};margin:4px 0 0;{VERBATIM}", text(message.text), *attached)


def _instructions(message: Message) -> str:
    sections = (message.sections or {}).items()
    lines = [
        message.text,
        *(f"[{name}] {'(deleted)' if body is None else body}" for name, body in sections),
        *(f"[adds the tool {tool.name}]" for tool in message.add_tools),
        *(f"[removes the tool {name}]" for name in message.remove_tools),
    ]
    whole = "\n".join(filter(None, lines))
    html = div(f"margin:8px 0 0;font-size:13px;opacity:.8;{VERBATIM}", text(whole))
    return html if len(whole) < 400 else fold(counted(len(whole.split()), "word"), html, colour=GREY)


def attachment(part: Image | File) -> str:
    """A picture only if its bytes are here. Fetching a URL would tell its host whatever the URL holds."""
    data = part.data
    if data and part.media_type in _RASTER_TYPES and len(data) <= _LARGEST_IMAGE:
        style = "display:block;max-width:100%;max-height:320px;margin:8px 0 0;border-radius:8px"
        source = f"data:{part.media_type};base64,{b64encode(data).decode()}"
        return f'<img alt="image" style="{style}" src="{source}">'
    known = (getattr(part, "name", None), part.media_type, data and counted(len(data), "byte"), part.url)
    label = f"[{part.type}: {', '.join(fact[:200] for fact in known if fact)}]"
    return div("margin:8px 0 0;font-size:13px", link(part.url, label))


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) and value else dumps(value).decode()
