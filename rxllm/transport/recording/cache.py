"""A folder of whole, successful responses. Each is a recording of one exchange, named after its request."""

import re
import warnings
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.transport import Post, Transport, is_offline
from rxllm.runtime.threads import in_thread
from rxllm.transport.recording.files import write_atomically
from rxllm.transport.recording.format import Exchange, FilePath, Line, encode, encode_header, read
from rxllm.transport.secrets import is_secret, named_values

# What an HTTP library adds by itself, and changes from one version to the next.
_INCIDENTAL = ("accept", "accept-encoding", "connection", "user-agent")


def name_script(transport: Transport, script: str) -> None:
    """Lets the offline transports that have this same `script` share their entries, in any process."""
    vars(transport)["script"] = script


def _script_of(transport: Transport | None) -> str:
    """A script's answers do not follow from the request. One with no name shares no entries."""
    if transport is None or not is_offline(transport):
        return ""
    script: str = vars(transport).setdefault("script", uuid4().hex)
    return script


class Entry:
    """The place in the cache of one request. Making one blocks, as does `load`."""

    def __init__(self, folder: FilePath, post: Post, client: Any, transport: Transport | None) -> None:
        values = named_values(post, client)
        public = sorted(
            (name, value) for name, value in values if name not in _INCIDENTAL and not is_secret(name)
        )
        address = re.sub(r"//[^/]*@", "//", post.url.partition("?")[0], count=1)
        key = sha256(dumps([post.wire, address, public]))
        key.update(post.body)
        key.update(_script_of(transport).encode())
        self._key = key.hexdigest()
        self._path = Path(folder).expanduser().absolute() / f"{self._key}.jsonl"

    async def store(self, lines: list[Line], body: bytes) -> None:
        try:
            await in_thread(partial(self._store, lines, body))
        except OSError as problem:
            self.give_up(problem)

    def give_up(self, why: object) -> None:
        warnings.warn(f"A response was not cached in {self._path.parent}: {why}", RuntimeWarning, 1)

    def load(self) -> Exchange | None:
        try:
            header, [exchange] = read(self._path)
        except (OSError, ValueError):  # absent or damaged
            self._require_folder()
            return None
        end, response = exchange.end, exchange.response
        good = end and end.status in ("completed", "incomplete") and response and 200 <= response.status < 300
        return exchange if good and header.get("checksum") == self._checksum(exchange.body) else None

    def _require_folder(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as problem:
            raise MisuseError(f"Cannot use {self._path.parent} as a cache folder: {problem}") from None

    def _store(self, lines: list[Line], body: bytes) -> None:
        write_atomically(self._path, encode_header(checksum=self._checksum(body)) + encode(lines))

    def _checksum(self, body: bytes) -> str:
        return sha256(self._key.encode() + body).hexdigest()
