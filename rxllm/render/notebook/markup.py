"""The HTML that everything in a notebook is made of.

Styles are inline, because JupyterLab strips style sheets and theme variables from an untrusted notebook.
Text takes the page's colour, and the rest is translucent or a middle tone, so one look suits every theme.
A parameter named `html` is trusted. Anything else is escaped.
"""

import re
from collections.abc import Iterable, Mapping
from html import escape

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
VERBATIM = "white-space:pre-wrap"
QUIET = "font-size:12px;opacity:.72"

_WEB_ADDRESS = re.compile(r"https?://|mailto:", re.IGNORECASE)


def text(untrusted: str) -> str:
    return escape(printable(untrusted))


def clipped(untrusted: str, limit: int) -> str:
    if len(untrusted) <= limit:
        return text(untrusted)
    return text(untrusted[:limit]) + span(QUIET, f" … {len(untrusted) - limit:,} more characters")


def div(style: str, *html: str) -> str:
    return f'<div style="{style}">{"".join(html)}</div>'


def span(style: str, *html: str) -> str:
    return f'<span style="{style}">{"".join(html)}</span>'


def tint(colour: str, strength: float = 0.1) -> str:
    return f"background-color:rgba({colour},{strength})"


def dot(colour: str) -> str:
    shape = "display:inline-block;width:7px;height:7px;border-radius:4px;margin:0 6px 1px 0"
    return span(f"{shape};{tint(colour, 1)}")


def is_web_address(url: str) -> bool:
    """Jupyter opens a relative link as a local file, so those are refused along with other schemes."""
    return bool(_WEB_ADDRESS.match(url))


def link_opening(url: str) -> str:
    return f'<a href="{text(url)}" target="_blank" rel="noopener noreferrer" style="color:rgb({BLUE})">'


def link(url: str | None, label: str) -> str:
    return f"{link_opening(url)}{text(label)}</a>" if url and is_web_address(url) else text(label)


def fold(summary: str, html: str, *, colour: str = GREY, open: bool = False) -> str:
    edge = f"margin:4px 0 0 3px;padding-left:12px;border-left:2px solid rgba({colour},.45)"
    return (
        f'<details{" open" * open} style="margin:8px 0">'
        f'<summary style="display:list-item;cursor:pointer;{QUIET}">{text(summary)}</summary>'
        f"{div(edge, html)}</details>"
    )


def notice(colour: str, title: str, detail: str = "") -> str:
    box = f"margin:8px 0;padding:6px 12px;border-radius:8px;font-size:13px;{tint(colour)}"
    return div(box, dot(colour), f"<b>{text(title)}</b> ", clipped(detail, 2000))


def facts(items: Iterable[str | None]) -> str:
    unbroken = (text(item).replace(" ", "&nbsp;") for item in items if item)
    return span(QUIET, "&nbsp;&nbsp;·&nbsp; ".join(unbroken))


def columns(html_by_label: Mapping[str, str]) -> str:
    box = f"flex:1 1 200px;min-width:0;padding:8px 14px;border:{RULE};border-radius:10px"
    heading = f"font-weight:600;padding-bottom:6px;border-bottom:{RULE}"
    each = (div(box, div(heading, text(str(label))), html) for label, html in html_by_label.items())
    return div("display:flex;flex-wrap:wrap;gap:12px;margin:4px 0", *each)


def page(html: str) -> str:
    """The outermost element. Its classes keep out MathJax 2 and 3, whose macros can make links and styles."""
    style = "line-height:1.55;overflow-wrap:break-word;width:100%"
    return well_formed(f'<div class="rxllm tex2jax_ignore mathjax_ignore" style="{style}">{html}</div>')
