"""Files that are really text. Most APIs take only PDFs as files, but all of them take text."""

from rxllm.protocol.parts import File, Image
from rxllm.wires.history import media_type_of

_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript")


def plain_text_of(part: Image | File) -> str | None:
    if isinstance(part, Image) or part.data is None:
        return None
    media_type = media_type_of(part).partition(";")[0]
    is_text = media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)
    return part.data.decode("utf-8-sig", "replace") if is_text else None
