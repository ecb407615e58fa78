"""Images and files, in the forms that APIs take them."""

import re
from base64 import b64encode
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, lookup
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from msgspec.structs import replace

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import well_formed
from rxllm.protocol.loose_input import from_url
from rxllm.protocol.parts import File, Image, Text, ToolResult

NO_OUTPUT = "(no output)"

_PIECE_BYTES = 3 * 256 * 1024  # base64 pads a piece that is no multiple of three
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript")
_MAGIC_NUMBERS = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-\d"),
}
_CHARSET = re.compile(r';\s*charset="?([\w.:-]+)')


def as_what_it_holds(part: Image | File) -> Image | File:
    """The part as an `Image` if it holds a picture and as a `File` if not, with a `data:` URL as bytes."""
    if part.url and part.url[:5].lower() == "data:":
        try:
            data, stated_type, _ = from_url(part.url)
        except ValueError as error:
            raise MisuseError(f"The `data:` URL of this {part.type} cannot be read: {error}") from None
        part = replace(part, data=data, url=None, media_type=part.media_type or stated_type)
    media_type = known_media_type(part) or ""
    if isinstance(part, Image) and part.data and media_type == "application/pdf":
        return File(part.data, media_type, part.url, None, part.provider_data, part.cache)
    if isinstance(part, File) and media_type.startswith("image/") and not media_type.endswith("xml"):
        return Image(part.data, media_type, part.url, part.provider_data, part.cache)
    return part


def known_media_type(part: Image | File) -> str | None:
    """The type that the bytes show, since APIs refuse a wrong one. Else the given type, or the name's."""
    if part.data:
        for media_type, magic_number in _MAGIC_NUMBERS.items():
            if magic_number.match(part.data):
                return media_type
    if part.media_type:
        return "image/jpeg" if part.media_type == "image/jpg" else part.media_type
    from mimetypes import guess_type

    name = (part.name if isinstance(part, File) else None) or (part.url or "").partition("?")[0]
    return guess_type(name)[0]


def media_type_of(part: Image | File) -> str:
    """The media type, for an API that demands one."""
    if media_type := known_media_type(part):
        return media_type
    raise MisuseError(f"Give this {part.type} a `media_type`, such as 'image/png' or 'application/pdf'.")


def base64_of(part: Image | File, prefix: str = "") -> str:
    """The bytes in base64, after `prefix`, for an API that cannot fetch a URL."""
    if part.data is None:
        raise MisuseError(f"This API cannot fetch {part.url!r}. Pass the {part.type}'s bytes as `data`.")
    # In pieces, so that a thread with a large file lets the event loop run.
    data = memoryview(part.data)
    pieces = (b64encode(data[at : at + _PIECE_BYTES]).decode() for at in range(0, len(data), _PIECE_BYTES))
    return "".join([prefix, *pieces])


def url_of(part: Image | File) -> str:
    """The part's URL, or its bytes as a `data:` URL."""
    return part.url or base64_of(part, f"data:{media_type_of(part)};base64,")


def plain_text_of(part: Image | File) -> str | None:
    """The contents of a file that is really text. Most APIs take only PDFs as files, but all take text."""
    if isinstance(part, Image) or part.data is None:
        return None
    media_type = media_type_of(part).lower()
    essence = media_type.partition(";")[0].strip()
    if not (essence.startswith("text/") or essence.endswith(_TEXT_ENDINGS)):
        return None
    encoding = _encoding_of(part.data, media_type)
    try:
        return well_formed(part.data.decode(encoding))
    except (LookupError, ValueError):
        raise _EncodingError(
            f"{part.name or 'A text file'} is not valid {encoding.removesuffix('-sig')}. Save it as UTF-8, "
            f'or name its encoding, as in media_type="{essence}; charset=windows-1252".'
        ) from None


class _EncodingError(MisuseError):
    pass


def _encoding_of(data: bytes, media_type: str) -> str:
    """A byte order mark decides, or else the type's charset. The default is UTF-8."""
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # Excel and PowerShell write this
        return "utf-16"
    if not data.startswith(BOM_UTF8) and (charset := _CHARSET.search(media_type)):
        with suppress(LookupError):
            return lookup(charset[1]).name
    return "utf-8-sig"


def readable_only(
    text: str, parts: Iterable[Image | File], refused: Collection[str]
) -> tuple[str, tuple[Image | File, ...]]:
    """The attachments that the model can read, and the text with a note about each of the others.

    Use it for what a tool or another model made. The user's own files are always sent, since the user can
    act on the provider's error.
    """
    kept = []
    for part in map(as_what_it_holds, parts):
        try:
            why = "you cannot read it" if plain_text_of(part) is None and part.type in refused else None
        except _EncodingError:
            why = "its text is in an unknown encoding"
        if why:
            text += f"\n[An attached {known_media_type(part) or part.type} was left out: {why}.]"
        else:
            kept.append(part)
    return text, tuple(kept)


def attachments_moved_out(
    results: Iterable[ToolResult], may_stay: Callable[[ToolResult, Image | File], bool] | None = None
) -> list[ToolResult | Text | Image | File]:
    """The results, and after them the attachments that the API refuses inside one, each under a label."""
    kept: list[ToolResult] = []
    moved: list[Text | Image | File] = []
    for result in results:
        if not result.attachments:
            kept.append(result)
            continue
        staying = tuple(part for part in result.attachments if may_stay and may_stay(result, part))
        if leaving := [part for part in result.attachments if part not in staying]:
            moved += [Text(f"From the tool call {result.call_id}:"), *leaving]
        content = result.content if result.content.strip() or staying else NO_OUTPUT
        kept.append(replace(result, content=content, attachments=staying))
    return [*kept, *moved]
