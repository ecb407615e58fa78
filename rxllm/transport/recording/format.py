"""The file format, which docs/recording.md describes. Files of version 1 must open for ever.

A header, then a JSON object a line. Lines with one `id` are one exchange: request, response, chunks, end.
The file is ASCII, and a body's own line breaks are escaped, so editors and git cannot change the bytes.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rxllm.protocol.errors import ErrorInfo, MisuseError
from rxllm.protocol.messages import Status
from rxllm.protocol.usage import Rates

FORMAT = "rxllm.recording"
VERSION = 1

FilePath = str | PathLike[str]


class _Line(Struct, frozen=True, tag_field="type", omit_defaults=True):
    id: int
    at: Annotated[float, Meta(ge=0)]  # seconds since the recording began


class Request(_Line, frozen=True, tag="request"):
    """The URL, the headers and the body can each hold a credential, so none of them is here."""

    provider: str
    model: str
    wire: str
    digest: str  # of the body
    context_window: int | None = None
    rates: Rates | None = None


class Response(_Line, frozen=True, tag="response"):
    status: int
    headers: dict[str, str]


class Chunk(_Line, frozen=True, tag="chunk"):
    """One read. An empty one is the end of the body."""

    text: str | None = None
    base64: bytes | None = None

    def __post_init__(self) -> None:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("a chunk has either `text` or `base64`")

    @classmethod
    def of(cls, id: int, at: float, data: bytes) -> "Chunk":
        try:
            return cls(id, at, text=data.decode())
        except UnicodeDecodeError:
            return cls(id, at, base64=data)

    @property
    def data(self) -> bytes:
        return self.base64 or (self.text or "").encode()


class End(_Line, frozen=True, tag="end"):
    status: Status
    reason: str | None = None
    error: ErrorInfo | None = None
    sent: bool = True


Line = Request | Response | Chunk | End


@dataclass
class Exchange:
    """A recording that was cut short has exchanges with no end, or even no response."""

    request: Request
    response: Response | None = None
    chunks: list[Chunk] = field(default_factory=list)
    end: End | None = None

    @property
    def body(self) -> bytes:
        return b"".join([chunk.data for chunk in self.chunks])

    def add(self, line: Response | Chunk | End) -> None:
        if self.end is None and isinstance(line, End):
            self.end = line
        elif self.end is None and self.response is None and isinstance(line, Response):
            self.response = line
        elif self.end is None and self.response is not None and isinstance(line, Chunk):
            self.chunks.append(line)
        else:
            raise ValueError(f"it is out of order in exchange {line.id}")


def encode_header(**fields: str) -> bytes:
    return encode([{"format": FORMAT, "version": VERSION, **fields}])


def encode(lines: Iterable[Line | dict[str, Any]]) -> bytes:
    return "".join([f"{json.dumps(line)}\n" for line in msgspec.to_builtins(list(lines))]).encode()


def read(path: FilePath) -> tuple[dict[str, Any], list[Exchange]]:
    """The header, and the exchanges in the order of their requests. It blocks."""
    try:
        first, *rest = Path(path).read_text("utf-8-sig").rstrip().split("\n")
        return _header(first), _exchanges(rest)
    except ValueError as error:
        raise MisuseError(f"Cannot read the recording {path}: {error}.") from None


def _header(text: str) -> dict[str, Any]:
    try:
        header = msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        header = {}
    if header.get("format") != FORMAT:
        raise ValueError(
            f'its first line does not say "format": "{FORMAT}". For a bare body, use sources.from_file'
        )
    if header.get("version") != VERSION:
        raise ValueError(f"its version is {header.get('version')!r}, and this rxllm reads {VERSION}")
    return header


def _exchanges(texts: list[str]) -> list[Exchange]:
    exchanges: dict[int, Exchange] = {}
    decoder: msgspec.json.Decoder[Line] = msgspec.json.Decoder(Line)
    for number, text in enumerate(texts, 2):
        try:
            if text.strip():
                _file_away(decoder.decode(text), exchanges)
        except (ValueError, RecursionError) as error:
            cut_by_a_crash = number == len(texts) + 1 and not _is_json(text)
            if not cut_by_a_crash:
                raise ValueError(f"line {number}: {error}") from None
    if not exchanges:
        raise ValueError("it holds no request")
    return list(exchanges.values())


def _file_away(line: Line, exchanges: dict[int, Exchange]) -> None:
    if isinstance(line, Request):
        if line.id in exchanges:
            raise ValueError(f"exchange {line.id} begins twice")
        exchanges[line.id] = Exchange(line)
    elif line.id in exchanges:
        exchanges[line.id].add(line)
    else:
        raise ValueError(f"exchange {line.id} has no request")


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return False
    return True
