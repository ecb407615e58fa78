"""The final parse of a tool call's arguments.

Three slips are repaired: a raw control character in a string, a backslash that starts no escape, as in
"C:\\src", and an object that was encoded twice. Nothing that was cut off is ever closed.
"""

import re
from typing import Any

from rxllm.protocol.json import STRING, JsonError, loads, well_formed
from rxllm.protocol.parts import ToolCall

_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])?')
_CONTROL = re.compile(r"[\x00-\x1f]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ALSO_A_PATH = {r"\n", r"\t", r"\r", r"\b", r"\f"}


def read_call(id: str, name: str, text: str, max_depth: int = 200) -> ToolCall:
    """The call with these finished arguments. Blank or `null` arguments mean none."""
    try:
        value = parse_leniently(text, max_depth) if text.strip() else None
    except JsonError as error:
        return ToolCall(id, name, None, text, f"The arguments are not valid JSON: {error}")
    if isinstance(value, str) and value.lstrip().startswith("{"):
        inner = read_call(id, name, value, max_depth).arguments
        value = value if inner is None else inner
    if value is not None and not isinstance(value, dict):
        return ToolCall(id, name, None, text, "The arguments are not a JSON object.")
    return ToolCall(id, name, value or {}, text)


def parse_leniently(text: str, max_depth: int = 200) -> Any:
    try:
        value = loads(text, max_depth)
    except JsonError:
        value = loads(STRING.sub(_repaired, text), max_depth)
    has_surrogate = _ESCAPED_SURROGATE.search(text) or (not text.isascii() and _SURROGATE.search(text))
    return well_formed(value) if has_surrogate else value


def _repaired(match: re.Match[str]) -> str:
    string = match[0]
    escapes = set(_ESCAPE.findall(string))
    if "\\" in escapes:
        if doubtful := escapes & _ALSO_A_PATH:
            # The string is not quoted: `redact` could not recognise a secret that was cut short.
            raise JsonError(
                f"the string at character {match.start()} is ambiguous, because it has both a stray "
                f"backslash and {min(doubtful)}; write each literal backslash twice"
            )
        string = _ESCAPE.sub(lambda escape: "\\\\" if escape[0] == "\\" else escape[0], string)
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", string)
