"""The HTML that everything in a notebook is made of.

Styles are inline, because JupyterLab strips style sheets and theme variables from an untrusted notebook.
Text takes the page's colour, and the rest is translucent or a middle tone, so one look suits every theme.
Blocks have a margin only above, so they are spaced alike in one output or in several.
A parameter named `html` is trusted. Anything else is escaped.
"""

import re
from collections.abc import Iterable, Mapping
from html import escape
from unicodedata import bidirectional

from rxllm.protocol.json import well_formed
from rxllm.render.terminal import printable

GREY, BLUE, GREEN, AMBER, RED, VIOLET = (
    "128,128,128",
    "56,130,240",
    "30,155,85",
    "200,125,10",
    "229,72,77",
    "155,105,230",
)
RULE = f"1px solid rgba({GREY},.28)"
MONO = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:12.5px"
VERBATIM = "white-space:pre-wrap;unicode-bidi:plaintext"  # each line runs in its own language's direction
QUIET = "font-size:12px;opacity:.72"

_WEB_ADDRESS = re.compile(r"https?://|mailto:", re.IGNORECASE)


def text(untrusted: str) -> str:
    """Escapes text, and makes its control characters visible."""
    return escape(printable(untrusted))


def clipped(untrusted: str, limit: int) -> str:
    """As `text`, cut at `limit` characters with a count of the rest."""
    if len(untrusted) <= limit:
        return text(untrusted)
    return text(untrusted[:limit]) + span(QUIET, f" … {len(untrusted) - limit:,} more characters")


def is_right_to_left(words: str) -> bool:
    """Goes by most of the first letters. A browser goes by the very first, which is often a Latin name."""
    kinds = [] if words.isascii() else [bidirectional(letter) for letter in words[:200]]
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


def div(style: str, *html: str) -> str:
    """A block with this inline style."""
    return f'<div style="{style}">{"".join(html)}</div>'


def span(style: str, *html: str) -> str:
    """A stretch of a line with this inline style."""
    return f'<span style="{style}">{"".join(html)}</span>'


def tint(colour: str, strength: float = 0.1) -> str:
    """The style of a translucent background."""
    return f"background-color:rgba({colour},{strength})"


def dot(colour: str) -> str:
    """A small coloured disc."""
    shape = "display:inline-block;width:7px;height:7px;border-radius:4px;margin:0 6px 1px 0"
    return span(f"{shape};{tint(colour, 1)}")


def is_web_address(url: str) -> bool:
    """Jupyter opens a relative link as a local file, so those are refused along with other schemes."""
    return bool(_WEB_ADDRESS.match(url))


def link_opening(url: str) -> str:
    """The opening tag of a link, for an address that has passed `is_web_address`."""
    return f'<a href="{text(url)}" target="_blank" rel="noopener noreferrer" style="color:rgb({BLUE})">'


def link(url: str | None, label: str) -> str:
    """A link if `url` is on the web, or else only its label."""
    return f"{link_opening(url)}{text(label)}</a>" if url and is_web_address(url) else text(label)


def fold(summary: str, html: str, *, colour: str = GREY, open: bool = False) -> str:
    """A line that can be clicked to show `html`."""
    edge = f"margin:4px 0 0 3px;padding-left:12px;border-left:2px solid rgba({colour},.45)"
    return (
        f'<details{" open" * open} style="margin:8px 0 0">'
        f'<summary style="display:list-item;cursor:pointer;{QUIET}">{text(summary)}</summary>'
        f"{div(edge, html)}</details>"
    )


def notice(colour: str, title: str, detail: str = "") -> str:
    """A tinted box that says what has happened."""
    box = f"margin:8px 0 0;padding:6px 12px;border-radius:8px;font-size:13px;{tint(colour)}"
    return div(box, dot(colour), f"<b>{text(title)}</b> ", clipped(detail, 2000))


def facts(items: Iterable[str | None]) -> str:
    """A quiet line of short facts. Empty ones are left out."""
    unbroken = (text(item).replace(" ", "&nbsp;") for item in items if item)
    return span(QUIET, "&nbsp;&nbsp;·&nbsp; ".join(unbroken))


def columns(html_by_label: Mapping[str, str]) -> str:
    """Boxes side by side, each headed by its label."""
    box = f"flex:1 1 200px;min-width:0;padding:8px 14px;border:{RULE};border-radius:10px"
    heading = f"font-weight:600;padding-bottom:6px;border-bottom:{RULE}"
    each = (div(box, div(heading, text(str(label))), html) for label, html in html_by_label.items())
    return div("display:flex;flex-wrap:wrap;gap:12px;margin:4px 0", *each)


def page(html: str) -> str:
    """The outermost element. Its classes keep out MathJax 2 and 3, whose macros can make links and styles."""
    style = "line-height:1.55;overflow-wrap:break-word;width:100%;margin:0"
    return well_formed(f'<div class="rxllm tex2jax_ignore mathjax_ignore" style="{style}">{html}</div>')
