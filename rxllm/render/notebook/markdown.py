"""A model's Markdown as HTML that runs nothing and loads nothing.

Raw HTML stays text, an image becomes a link, and a link must be to the web. Text that would take work
out of proportion to its length is shown as it was written.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from pygments import token as syntax
from pygments.lexers import get_lexer_by_name

from rxllm.render.notebook import markup
from rxllm.render.notebook.markup import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    MONO,
    RED,
    RULE,
    VERBATIM,
    VIOLET,
    div,
    span,
    text,
    tint,
)

_HEADING = "font-weight:600;line-height:1.3;margin:14px 0 6px;font-size:"
_CELL = f"padding:5px 12px;border-style:none;border-bottom:{RULE};max-width:none;text-align:left"
_STYLES = {
    "p": "margin:8px 0",
    "ul": "margin:6px 0;padding-left:24px",
    "ol": "margin:6px 0;padding-left:24px",
    "blockquote": f"margin:8px 0;padding:0 12px;border-left:3px solid rgba({GREY},.4)",
    "hr": f"margin:12px 0;border-style:none;border-top:{RULE}",
    "table": "margin:8px 0;border-collapse:collapse;font-size:13px;display:block;overflow-x:auto",
    "tr": "background-color:transparent",
    "th": f"{_CELL};font-weight:600;{tint(GREY)}",
    "td": _CELL,
    "h1": _HEADING + "1.35em",
    "h2": _HEADING + "1.2em",
    **{f"h{level}": _HEADING + "1.05em" for level in range(3, 7)},
}
_CODE = f"{MONO};color:inherit;{tint(GREY, 0.12)}"
_CODE_BLOCK = "margin:8px 0;padding:10px 14px;border-radius:8px;white-space:pre;overflow-x:auto"

# Lexers are regular expressions run over untrusted text, so only well-worn ones run, and on short blocks.
_LANGUAGES = re.compile(
    r"py(thon)?|js|javascript|ts|typescript|json|(ba)?sh|shell|sql|rust|go|c|cpp|java|r|yaml|toml|html|css|diff"
)
_MOST_TO_COLOUR = 10_000
_COLOURS = (
    (syntax.Comment, GREY),
    (syntax.Keyword, VIOLET),
    (syntax.Operator.Word, VIOLET),
    (syntax.String, GREEN),
    (syntax.Number, AMBER),
    (syntax.Name.Function, BLUE),
    (syntax.Name.Class, BLUE),
    (syntax.Name.Builtin, BLUE),
    (syntax.Name.Tag, BLUE),
    (syntax.Generic.Inserted, GREEN),
    (syntax.Generic.Deleted, RED),
)
_TEX = re.compile(r"\\\(.{1,500}?\\\)|\\\[\s.{1,2000}?\\\]|\$\$.{1,2000}?\$\$", re.DOTALL)
_FREE_WORK = 5000  # tokens, or steps of looking ahead, on top of those that a text's length allows


def render(source: str) -> str:
    tokens = _parse(source)
    return _as_written(source) if tokens is None else _html(tokens)


class Growing:
    """Renders a text again and again as it grows, parsing only its last two blocks each time."""

    def __init__(self) -> None:
        self._settled = self._settled_html = ""

    def render(self, source: str) -> str:
        if not source.startswith(self._settled):
            self._settled = self._settled_html = ""
        rest = source[len(self._settled) :]
        if (tokens := _parse(rest)) is None:
            return self._settled_html + _as_written(rest)
        blocks = [(at, token.map[0]) for at, token in enumerate(tokens) if token.map and not token.level]
        # Two, because half a line can look like a new block and then join the one before.
        if len(blocks) > 2:
            at, line = blocks[-2]
            self._settled += "".join(re.split(r"(?<=\n)|(?<=\r)(?!\n)", rest)[:line])
            self._settled_html += _html(tokens[:at])
            tokens = tokens[at:]
        return self._settled_html + _html(tokens)


def _parse(source: str) -> list[Token] | None:
    try:
        return _parser.parse(source, {"steps_left": _FREE_WORK + len(source)})
    except _TooCostly:
        return None


def _as_written(source: str) -> str:
    return div(f"{_STYLES['p']};{VERBATIM}", text(source))


def _html(tokens: list[Token]) -> str:
    for token in tokens:
        if token.nesting >= 0 and (style := _STYLES.get(token.tag)):
            alignment = token.attrGet("style")
            token.attrSet("style", f"{style};{alignment}" if alignment else style)
    html: str = _parser.renderer.render(tokens, _parser.options, {})
    return html


def _coloured(code: str, language: str) -> str:
    if len(code) > _MOST_TO_COLOUR or not _LANGUAGES.fullmatch(language):
        return text(code)
    tokens = get_lexer_by_name(language, stripnl=False, ensurenl=False).get_tokens(code)
    html = []
    for colour, run in groupby(tokens, lambda token: _colour_of(token[0])):
        piece = text("".join(characters for _, characters in run))
        html.append(span(f"color:rgb({colour})", piece) if colour else piece)
    return "".join(html)


def _colour_of(kind: Any) -> str | None:
    return next((colour for family, colour in _COLOURS if kind in family), None)


def _keep_tex(state: StateInline, silent: bool) -> bool:
    """Shows a formula as code. Markdown would eat its backslashes and take its stars for emphasis."""
    formula = _TEX.match(state.src, state.pos, state.posMax)
    if formula:
        state.pos = formula.end()
        if not silent:
            state.push("code_inline", "code", 0).content = formula[0]
    return bool(formula)


class _TooCostly(Exception):
    pass


def _limit_tokens(state: StateBlock, *_: object) -> bool:
    """A table's short rows are filled out, so a few characters can make any number of cells."""
    if len(state.tokens) > _FREE_WORK + 2 * len(state.src):
        raise _TooCostly
    return False


class _LimitedInline(ParserInline):
    def skipToken(self, state: StateInline) -> None:
        """One step of the search for a closing bracket, which each opening one begins again."""
        state.env["steps_left"] -= 1
        if state.env["steps_left"] < 0:
            raise _TooCostly
        super().skipToken(state)


class _Renderer(RendererHTML):
    def text(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return text(tokens[idx].content)

    def code_inline(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return f'<code style="{_CODE};padding:1px 5px;border-radius:4px">{text(tokens[idx].content)}</code>'

    def fence(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        language = tokens[idx].info.strip().partition(" ")[0].lower()
        code = _coloured(tokens[idx].content.removesuffix("\n"), language)
        return f'<pre style="{_CODE};{_CODE_BLOCK}">{code}</pre>'

    def code_block(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return self.fence(tokens, idx)

    def link_open(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return markup.link_opening(str(tokens[idx].attrGet("href")))

    def image(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        url = str(tokens[idx].attrGet("src"))
        return markup.link(url, f"[image: {tokens[idx].content or url}]")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return markup.is_web_address(url)


_parser = _Parser("js-default", {"html": False, "breaks": True}, renderer_cls=_Renderer)
# Rules that can end a blockquote are also asked before each row of a table.
_parser.block.ruler.before("table", "limit", _limit_tokens, {"alt": ["blockquote"]})
_parser.inline = _LimitedInline()
_parser.inline.ruler.before("escape", "tex", _keep_tex)
_parser.disable("reference")  # it would hide a list of sources such as "[1]: https://..."
