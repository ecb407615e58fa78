"""Finds formulas and bare JSON in a model's text, and hides them from Markdown, which would alter them.

Each is swapped for a numbered mark before parsing. The renderer draws what a mark stands for, and inside
code it puts the source back. So the search need not know where code is, as long as no formula crosses
the edge of some: that is why none may hold a backtick.
"""

import re
from typing import Literal, NamedTuple

# Its two control characters cannot be the model's own, because `printable` has escaped those.
MARK = re.compile("(\x02[0-9]+\x03)")

_OPENING = re.compile(
    r"https?://[\w./?&=%#:~+$-]*|\\[\\$]|\${3,}"  # matched only to be passed over
    r"|(?P<formula>\$\$?|\\[(\[])|(?:^|\A +)(?P<json>[{\[])",
    re.MULTILINE | re.ASCII,
)
# A body ends at the next opening of its kind, so the search takes linear time.
_BODIES = {
    "$": (re.compile(r"(?:\\[^`\n]|[^\\$`\n])*+"), "$"),
    "$$": (re.compile(r"(?:\\[^`]|\\\Z|(?!\$\$|~~~)[^\\`])*+"), "$$"),
    r"\(": (re.compile(r"(?:\\[^()`]|(?!\n\s*\n|~~~)[^\\`])*+"), r"\)"),
    r"\[": (re.compile(r"(?:\\[^\[\]`]|\\\Z|(?!~~~)[^\\`])*+"), r"\]"),
}
_TEX_SIGN = re.compile(r"[\\^_=]")
_OPERATOR = re.compile(r"[\\^_=+*<>]|^\W*[a-zA-Z]\W*$")
_WORDS = re.compile(r"[^\W\d_]{3} [^\W\d_]{3}")
_JSON_TOKEN = re.compile(
    r'\s*+(?:([{\[])|([}\]])|[,:]|"(?:[^"\\\n]|\\.)*+(?:"|\\?\Z)|-?\d[\d.eE+-]*|true|false|null'
    r"|(?:-|t|tr|tru|f|fa|fal|fals|n|nu|nul)\Z)"
)
_LINE_END = re.compile(r"[ \t]*(?:\n|\Z)")
_TEXT_END = re.compile(r"\s*\Z")


class Verbatim(NamedTuple):
    """A stretch of the text. An `unfinished` one is a formula whose end has not arrived."""

    kind: Literal["inline", "display", "unfinished", "json"]
    source: str
    tex: str = ""


def hide(source: str) -> tuple[str, dict[str, Verbatim]]:
    """The text with marks in it, and what each mark stands for."""
    hidden: dict[str, Verbatim] = {}
    kept: list[str] = []
    copied = at = not_json_until = 0
    while opening := _OPENING.search(source, at):
        start, at, found = opening.start(), opening.end(), None
        if opening["formula"]:
            found = _formula(source, start, opening[0])
        elif opening["json"] and start >= not_json_until:
            not_json_until, is_json = _read_json(source, start)
            found = Verbatim("json", source[start:not_json_until]) if is_json else None
        if found:
            hidden[mark := f"\x02{len(hidden)}\x03"] = found
            kept += [source[copied:start], mark]
            copied = at = start + len(found.source)
    return "".join([*kept, source[copied:]]), hidden


def restore(marked: str, hidden: dict[str, Verbatim]) -> str:
    """The text as the model wrote it."""
    return MARK.sub(lambda mark: hidden[mark[0]].source if mark[0] in hidden else mark[0], marked)


def _formula(source: str, start: int, opening: str) -> Verbatim | None:
    pattern, closing = _BODIES[opening]
    body = pattern.match(source, start + len(opening))
    assert body
    tex, end = body[0], body.end() + len(closing)
    _, _, before = source[max(start - 40, 0) : start].rpartition("\n")
    is_display = opening in ("$$", r"\[")
    begins_line = not before.strip(" \t>")
    if not source.startswith(closing, body.end()):
        is_arriving = is_display and begins_line and body.end() == len(source) and not _is_prose(tex)
        return Verbatim("unfinished", source[start:]) if is_arriving else None
    if before.lstrip().startswith(">"):
        tex = re.sub(r"\n[ \t>]*", "\n", tex)
    if opening == "$":
        is_formula = _is_between_dollars(tex, before[-1:], source[end : end + 1])
    elif is_display and not begins_line:
        is_formula = _is_display_in_a_line(tex, opening)
    else:  # "$$" may also begin a line in a key to price ranges
        is_formula = opening != "$$" or not (_is_prose(tex) or source.startswith("$", end))
    if is_formula and tex.strip():
        return Verbatim("display" if is_display else "inline", source[start:end], tex)
    return None


def _is_between_dollars(tex: str, before: str, after: str) -> bool:
    """Tells a formula from two prices, as in "$5 and $10", or two variables, as in "$HOME/$USER"."""
    if not tex or after.isdigit() or _is_latin(before) or _is_prose(tex):
        return False
    if tex[0].isspace() or tex[-1].isspace():
        return tex[0].isspace() and tex[-1].isspace() and bool(_OPERATOR.search(tex))
    is_cut_short = tex[-1] in "/,:;=(-" or (tex[0].isdigit() and tex.count("(") > tex.count(")"))
    return bool("\\" in tex or not (is_cut_short and (_is_latin(after) or tex[0].isdigit())))


def _is_display_in_a_line(tex: str, opening: str) -> bool:
    r"""In mid-line, "$$" may be a restaurant's price range, and "\[1\]" is Markdown for "[1]"."""
    if "\n" in tex:
        ends_on_its_own_line = not tex.rpartition("\n")[2].strip()
        return ends_on_its_own_line or bool(_TEX_SIGN.search(tex) and not re.search(r"\n\s*\n", tex))
    is_tight = opening == "$$" and tex[:1].isalnum() and not tex[-1].isspace()
    return not _is_prose(tex) and (is_tight or bool(_OPERATOR.search(tex)))


def _is_latin(character: str) -> bool:
    """Chinese and Japanese put no space around a formula, so their letters do not count."""
    return character.isascii() and character.isalnum()


def _is_prose(tex: str) -> bool:
    return bool(_WORDS.search(tex)) and not _TEX_SIGN.search(tex)


def _read_json(source: str, at: int) -> tuple[int, bool]:
    """Where JSON's tokens end, and whether they make a value that ends its line or is still arriving."""
    depth = 0
    while token := _JSON_TOKEN.match(source, at):
        at = token.end()
        depth += bool(token[1]) - bool(token[2])
        if not depth:
            return at, bool(_LINE_END.match(source, at))
    return at, bool(_TEXT_END.match(source, at))
