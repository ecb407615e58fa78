"""A model's Markdown as HTML that runs nothing and loads nothing.

Raw HTML stays text, an image becomes a link, and a link must be to the web. Text that would take work
out of proportion to its length is shown as it was written.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from rxllm.render.notebook import code, markup
from rxllm.render.notebook.markup import GREY, RULE, VERBATIM, div, is_right_to_left, text, tint
from rxllm.render.notebook.maths import typeset
from rxllm.render.notebook.verbatim import MARK, Verbatim, hide, restore
from rxllm.render.terminal import printable

_HEADING = "font-weight:600;line-height:1.3;margin:14px 0 0;font-size:"
_CELL = f"padding:5px 12px;border-style:none;border-bottom:{RULE};max-width:none;text-align:left"
_STYLES = {
    "p": "margin:8px 0 0",
    "ul": "margin:6px 0 0;padding-left:24px",
    "ol": "margin:6px 0 0;padding-left:24px",
    "blockquote": f"margin:8px 0 0;padding:0 12px;border-left:3px solid rgba({GREY},.4)",
    "hr": f"margin:12px 0 4px;border-style:none;border-top:{RULE}",
    "table": "margin:8px 0 0;border-collapse:collapse;font-size:13px;display:block;overflow-x:auto",
    "tr": "background-color:transparent",
    "th": f"{_CELL};font-weight:600;{tint(GREY)}",
    "td": _CELL,
    "h1": _HEADING + "1.35em",
    "h2": _HEADING + "1.2em",
    **{f"h{level}": _HEADING + "1.05em" for level in range(3, 7)},
}
_NO_INDENT = dict.fromkeys(("ul", "ol"), ";padding-left:0")
_BOXES = {"[ ] ": "☐", "[x] ": "☑", "[X] ": "☑"}
_LINE_BREAK = re.compile(r"&lt;br ?/?&gt;", re.IGNORECASE)
_OPEN_FORMULA = re.compile(r"\$\$|\\[(\[]")
_LONGEST_WAIT = 4000  # characters
_FREE_WORK = 5000  # tokens, or steps of looking ahead, on top of those that a text's length allows


Hidden = dict[str, Verbatim]


def render(source: str) -> str:
    """The HTML of a whole text."""
    return "".join(Growing().add(source))


class Growing:
    """Renders a text again and again as it grows, parsing only its last two blocks each time."""

    def __init__(self) -> None:
        self._settled: list[str] = []
        self._rest = ""
        self._ends_in_return = False

    def add(self, more: str) -> list[str]:
        """Adds `more` to the text, and gives the HTML of each of its blocks, such as paragraphs."""
        if more:  # a "\r\n" may come in two halves
            new = more.removeprefix("\n") if self._ends_in_return else more
            self._rest += printable(re.sub(r"\r\n?", "\n", new))
            self._ends_in_return = more.endswith("\r")
        marked, hidden = hide(self._rest)
        try:
            tokens = _parser.parse(marked, {"steps_left": _FREE_WORK + len(marked)})
        except _TooCostly:
            return [*self._settled, div(f"{_STYLES['p']};{VERBATIM}", text(self._rest))]
        starts = [(at, token.map[0]) for at, token in enumerate(tokens) if token.map and not token.level]
        edges = [*(at for at, _ in starts), len(tokens)]
        blocks = [_html(tokens[start:end], hidden) for start, end in pairwise(edges)]
        whole = self._settled + blocks
        # The last two are parsed again: half a line can look like a new block, then join the one before.
        if len(blocks) > 2:
            *_, rest = marked.split("\n", starts[-2][1])
            # No block is final while a recent formula is still open, since its end may yet come.
            if not _OPEN_FORMULA.search(marked, len(marked) - _LONGEST_WAIT, len(marked) - len(rest)):
                self._settled, self._rest = whole[:-2], restore(rest, hidden)
        return whole


def _html(tokens: list[Token], hidden: Hidden) -> str:
    """One block of the top level."""
    only = hidden.get(tokens[1].content) if tokens[0].tag == "p" else None
    if only and only.kind == "json":
        return code.block(only.source, "json", wrap=True)
    words = "".join(each.content for token in tokens for each in token.children or () if each.type == "text")
    is_mirrored = is_right_to_left(words)
    for at, token in enumerate(tokens):
        if token.nesting >= 0 and (style := _STYLES.get(token.tag)):
            if is_mirrored:
                token.attrSet("dir", "rtl")
                style = style.replace("left", "right") + ";text-align:right" + _NO_INDENT.get(token.tag, "")
            alignment = token.attrGet("style")
            token.attrSet("style", f"{style};{alignment}" if alignment else style)
        elif token.children and tokens[at - 1].tag in ("th", "td"):
            for child in token.children:
                child.meta["in_cell"] = True
        elif token.children and at > 1 and tokens[at - 2].type == "list_item_open":
            _draw_task(tokens[at - 2], token)
    html: str = _parser.renderer.render(tokens, _parser.options, {"hidden": hidden})
    return html


def _draw_task(item: Token, line: Token) -> None:
    """Gives a list item that begins with "[ ]" or "[x]" a box in place of its bullet."""
    if line.children and (box := _BOXES.get(line.content[:4])) and line.children[0].type == "text":
        line.children[0].content = f"{box} {line.children[0].content[4:]}"
        if not item.info:  # a numbered item keeps its number
            item.attrSet("style", "list-style-type:none;text-indent:-16px")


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
    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        hidden, html = env["hidden"], []
        for piece in MARK.split(tokens[idx].content):
            if found := hidden.get(piece):
                html.append(code.inline(found.source) if found.kind == "json" else typeset(found))
            else:  # a table's cell has no other way to break a line
                html.append(
                    _LINE_BREAK.sub("<br>", text(piece)) if "in_cell" in tokens[idx].meta else text(piece)
                )
        return "".join(html)

    def softbreak(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """A displayed formula has a line of its own already."""
        before = MARK.split(tokens[idx - 1].content)[-2:] if idx else []
        after = MARK.split(tokens[idx + 1].content)[:2] if idx + 1 < len(tokens) else []
        beside = (env["hidden"].get("".join(pieces)) for pieces in (before, after))
        return "\n" if any(each and each.kind in ("display", "unfinished") for each in beside) else "<br>\n"

    def code_inline(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return code.inline(restore(tokens[idx].content, env["hidden"]))

    def fence(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        language = tokens[idx].info.strip().partition(" ")[0].lower()
        return code.block(restore(tokens[idx].content, env["hidden"]).removesuffix("\n"), language)

    def code_block(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return self.fence(tokens, idx, options, env)

    def link_open(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        url = tokens[idx].attrGet("href")
        return markup.link_opening(str(url)) if url else "<a>"  # an empty one would open this page again

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        url = str(tokens[idx].attrGet("src"))
        return markup.link(url, f"[image: {restore(tokens[idx].content, env['hidden']) or url}]")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return markup.is_web_address(url)


_parser = _Parser("js-default", {"html": False}, renderer_cls=_Renderer)
# Rules that can end a blockquote are also asked before each row of a table.
_parser.block.ruler.before("table", "limit", _limit_tokens, {"alt": ["blockquote"]})
_parser.inline = _LimitedInline()
_parser.disable("reference")  # it would hide a list of sources such as "[1]: https://..."
