"""Turns Gemini's grounding and recitation metadata into citations.

Its offsets count UTF-8 bytes of the answer, and ours count characters of one text part. Sources add up
over the chunks of a stream, and a support's indexes run across all of them.
"""

from typing import Any

from msgspec import Struct, convert
from msgspec.structs import replace

from rxllm.protocol.parts import Citation, ProviderPart
from rxllm.wires.gemini.billing import Searches
from rxllm.wires.gemini.chunk import Candidate

METADATA_KINDS = ("groundingMetadata", "urlContextMetadata")


class _Span(Struct, frozen=True, rename="camel"):
    start_index: int = 0
    end_index: int | None = None
    text: str | None = None


class _Source(Struct, rename="camel"):
    uri: str | None = None
    source_uri: str | None = None
    title: str | None = None
    text: str | None = None


class Grounding:
    def __init__(self) -> None:
        self.text: list[str] = []  # the pieces of the open text part
        self.searches = Searches()
        self._bytes_before = 0
        self._sources: list[Citation] = []
        self._used: set[int] = set()
        self._waiting: list[tuple[Citation, _Span]] = []
        self._last: dict[str, Any] | None = None
        self._metadata: dict[str, dict[str, Any]] = {kind: {} for kind in METADATA_KINDS}

    def read(self, candidate: Candidate) -> None:
        recited = candidate.citation_metadata or {}
        # Google AI says `citationSources`, and Vertex `citations`.
        for cited in recited.get("citationSources") or recited.get("citations") or ():
            self._waiting.append((_citation(cited, cited), convert(cited, _Span)))
        self._metadata["urlContextMetadata"] |= candidate.url_context_metadata or {}
        if candidate.grounding_metadata and candidate.grounding_metadata != self._last:
            self._last = candidate.grounding_metadata
            self._read_grounding(dict(self._last))

    def leave_text(self, last: bool = False) -> tuple[Citation, ...]:
        """The citations of the text part that ends here. The `last` also gets the sources that none used."""
        text = "".join(self.text)
        self.text.clear()
        encoded = text.encode(errors="replace")
        waiting, self._waiting = self._waiting, []
        citations = _placed(waiting, text, encoded, self._bytes_before) if waiting else []
        self._bytes_before += len(encoded)
        if last:
            citations += [source for at, source in enumerate(self._sources) if at not in self._used]
        return tuple(citations)

    def metadata(self) -> list[ProviderPart]:
        """What is not a citation: the queries, the URLs fetched, the suggestions that Google wants shown."""
        return [ProviderPart(kind, data) for kind, data in self._metadata.items() if data]

    def _read_grounding(self, metadata: dict[str, Any]) -> None:
        self.searches.add(metadata.get("webSearchQueries"))
        self.searches.add(metadata.get("imageSearchQueries"))
        for chunk in metadata.pop("groundingChunks", None) or ():
            self.searches.source_kinds.update(chunk)
            # Its one field says what the source is: web, maps, image, retrievedContext.
            source = next((each for each in chunk.values() if isinstance(each, dict)), {})
            self._sources.append(_citation(source, chunk))
        for support in metadata.pop("groundingSupports", None) or ():
            span = convert(support.get("segment") or {}, _Span)
            for at in support.get("groundingChunkIndices") or ():
                if 0 <= at < len(self._sources):
                    self._used.add(at)
                    self._waiting.append((self._sources[at], span))
        self._metadata["groundingMetadata"] |= {name: value for name, value in metadata.items() if value}


def _citation(fields: dict[str, Any], original: dict[str, Any]) -> Citation:
    source = convert(fields, _Source)
    return Citation(
        url=source.uri or source.source_uri,
        title=source.title,
        cited_text=source.text,
        provider_data=original,
    )


def _placed(cited: list[tuple[Citation, _Span]], text: str, encoded: bytes, before: int) -> list[Citation]:
    edges = {edge - before for _, span in cited for edge in (span.start_index, span.end_index or 0)}
    characters: dict[int, int] = {}
    last = count = 0
    for edge in sorted(edge for edge in edges if 0 <= edge <= len(encoded)):
        count += len(encoded[last:edge].decode(errors="ignore"))
        characters[edge], last = count, edge

    def place(span: _Span) -> tuple[int | None, int | None]:
        start, end = characters.get(span.start_index - before), characters.get((span.end_index or 0) - before)
        if start is not None and end and span.text in (None, text[start:end]):
            return start, end
        if span.text and (found := text.find(span.text)) >= 0:
            return found, found + len(span.text)
        return None, None

    places = [(citation, *place(span)) for citation, span in cited]
    return [replace(citation, start=start, end=end) for citation, start, end in places]
