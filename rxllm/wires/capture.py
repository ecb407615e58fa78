"""Makes sense of a response that somebody saved to a file."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE

from rxllm.protocol.errors import MisuseError
from rxllm.wires import get_wire, wire_names

_HTTP_HEADS = re.compile(rb"(?:HTTP/[\d.]+ \d{3}.*?\r?\n\r?\n)*", re.DOTALL)
_ERROR = re.compile(rb'"(error|detail|message)"\s*:|^error:', re.MULTILINE)


def body_of(capture: bytes) -> bytes:
    """The body, without the headers that `curl -i` saves."""
    if not capture.strip():
        raise MisuseError("The file is empty.")
    if capture.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise MisuseError(
            "The file is UTF-16, as PowerShell's `>` writes. Save it as UTF-8, or with `curl -o`."
        )
    return _HTTP_HEADS.sub(b"", capture, count=1)


def detect_wire(body: bytes) -> str:
    """The wire whose signature comes first."""
    signatures = {name: get_wire(name).signature for name in wire_names()}
    matches = {name: match for name, each in signatures.items() if each and (match := each.search(body))}
    if matches:
        return min(matches, key=lambda name: matches[name].start())
    if _ERROR.search(body):  # every wire reads an error alike
        return "openai-chat"
    raise MisuseError(f"This is not a response on any wire that we know ({', '.join(signatures)}).")
