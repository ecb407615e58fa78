"""Code, in a line of text or as a coloured block."""

import re
from itertools import groupby
from typing import Any

from pygments import token as syntax
from pygments.lexers import get_lexer_by_name

from rxllm.render.notebook.markup import AMBER, BLUE, GREEN, GREY, MONO, RED, VIOLET, span, text, tint

_CODE = f"{MONO};color:inherit;{tint(GREY, 0.12)}"
_CODE_BLOCK = "margin:8px 0 0;padding:10px 14px;border-radius:8px;overflow-x:auto;text-align:left"

# Lexers are regular expressions run over untrusted text, so only common ones run, and on short blocks.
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


def inline(code: str) -> str:
    """Code in a line of text."""
    return f'<code dir="ltr" style="{_CODE};padding:1px 5px;border-radius:4px">{text(code)}</code>'


def block(code: str, language: str, *, wrap: bool = False) -> str:
    """A block of code, whose long lines scroll unless they `wrap`."""
    style = f"{_CODE};{_CODE_BLOCK};white-space:{'pre-wrap' if wrap else 'pre'}"
    return f'<pre dir="ltr" style="{style}">{_coloured(code, language)}</pre>'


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
