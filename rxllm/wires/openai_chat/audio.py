"""The spoken answer of a Chat Completions model."""

from base64 import b64decode
from typing import Any

from rxllm.protocol.parts import File

# The response does not name the format. A stream is always raw 16-bit samples, which have no signature.
_SIGNATURES = {b"RIFF": "audio/wav", b"ID3": "audio/mpeg", b"OggS": "audio/ogg", b"fLaC": "audio/flac"}


class Audio:
    """Collects the pieces of `delta.audio`."""

    def __init__(self) -> None:
        self._data: list[bytes] = []
        self._labels: dict[str, Any] = {}

    def add(self, piece: dict[str, Any]) -> None:
        self._data.append(b64decode(piece.get("data") or ""))  # each piece is padded by itself
        self._labels |= {name: piece[name] for name in ("id", "expires_at") if piece.get(name)}

    def file(self) -> File | None:
        data = b"".join(self._data)
        media_type = next(
            (name for start, name in _SIGNATURES.items() if data.startswith(start)), "audio/pcm"
        )
        return File(data, media_type, provider_data=self._labels or None) if data else None
