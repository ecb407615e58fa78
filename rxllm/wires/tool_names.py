"""Tool names as an API takes them. MCP servers use dots and slashes, for example, which most APIs refuse."""

import re
from collections import Counter
from functools import lru_cache
from zlib import crc32

PLAIN_NAMES = r"[a-zA-Z0-9_-]{1,64}"
_LONGEST = 64


class ToolNames:
    """The names of one request's tools. `declared` maps each name as sent to the name that the user gave.

    A name that fits `pattern` is kept. No two tools get one name, and their order does not matter.
    """

    def __init__(self, names: tuple[str, ...], pattern: str) -> None:
        self._pattern = pattern
        wanted = {name: _legal(name, pattern) for name in sorted(names)}
        claims = Counter(wanted.values())
        self._sent: dict[str, str] = {}
        for name, sent in wanted.items():
            if sent != name and claims[sent] > 1:
                while sent in claims:
                    sent = _with_checksum(sent, name)
                claims[sent] = 1
            self._sent[name] = sent
        self.declared = {self._sent[name]: name for name in names}

    def sent(self, name: str) -> str:
        """The name to send, also for a call in the history whose tool is gone or was made up."""
        return self._sent.get(name) or _legal(name, self._pattern)


@lru_cache(maxsize=256)
def tool_names(names: tuple[str, ...] = (), pattern: str = PLAIN_NAMES) -> ToolNames:
    """The mapping for these declared names, worked out once."""
    return ToolNames(names, pattern)


@lru_cache(maxsize=1024)
def _legal(name: str, pattern: str) -> str:
    if re.fullmatch(pattern, name):
        return name
    # Every API takes letters, digits and underscores, if a digit does not come first.
    plain = re.sub(r"[^a-zA-Z0-9_]|^(?=[0-9])", "_", name) or "unnamed"
    return _with_checksum(plain, name) if len(plain) > _LONGEST else plain


def _with_checksum(plain: str, name: str) -> str:
    checksum = crc32(f"{plain}/{name}".encode(errors="replace"))
    return f"{plain[: _LONGEST - 9]}_{checksum:08x}"
