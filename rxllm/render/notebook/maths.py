"""Typesets TeX as MathML, which browsers draw by themselves, with no script and no font to fetch."""

import re
from functools import lru_cache
from itertools import accumulate

from math_core import LatexError, LatexToMathML

from rxllm.protocol.json import well_formed
from rxllm.render.notebook.markup import MONO, VERBATIM, text
from rxllm.render.notebook.verbatim import Verbatim

# The converter is native code that recurses, so a formula's size and depth are limited before it runs.
_LONGEST, _DEEPEST, _MOST_COMMANDS = 4000, 40, 250
_MACRO = re.compile(r"\\(?:[gex]?def|let|(?:re)?newcommand|providecommand|DeclareMathOperator)(?![a-zA-Z])")
_OTHER_TAG = re.compile(
    r"<(?!/?m(?:ath|[inos]|row|text|space|frac|sqrt|root|su[bp]|subsup|under|over|underover"
    r"|table|t[rd]|style|padded|phantom|enclose|multiscripts|prescripts)\b)"
)
_FONT = "font-size:16px;font-family:Latin Modern Math,STIX Two Math,Cambria Math,Noto Sans Math,math"
_STRIKE = "transparent 47%,currentcolor 47%,currentcolor 53%,transparent 53%"
# Chromium has no `menclose`, so \boxed and \cancel are drawn with styles.
_ENCLOSURES = {
    "box": "border:1px solid;padding:3px",
    "updiagonalstrike": f"background:linear-gradient(to top left,{_STRIKE})",
    "downdiagonalstrike": f"background:linear-gradient(to top right,{_STRIKE})",
}
_converter = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)


@lru_cache(maxsize=256)  # a paragraph that is still growing is drawn many times
def typeset(formula: Verbatim) -> str:
    """The formula's HTML. One that cannot be typeset is shown as it was written."""
    is_display = formula.kind != "inline"
    written = f'<code dir="ltr" style="{MONO};{VERBATIM};color:inherit">{text(formula.source)}</code>'
    if mathml := _mathml(formula.tex, is_display):
        # In an untrusted notebook Jupyter strips MathML's tags and keeps their text, so x^2 would read "x2".
        # That text then has the outer size of 0, and the annotation, which `semantics` hid, shows instead.
        written = (
            f'<span style="font-size:0px"><math display="{"block" if is_display else "inline"}" '
            f'style="{_FONT}"><semantics><mrow>{mathml}</mrow>'
            f'<annotation-xml encoding="text/html">{written}</annotation-xml></semantics></math></span>'
        )
    if is_display:
        return f'<span dir="ltr" style="display:block;padding:6px 0;overflow-x:auto">{written}</span>'
    return written


def _mathml(tex: str, is_display: bool) -> str | None:
    if not tex or _is_too_large(tex) or _MACRO.search(tex):
        return None
    try:
        whole = _converter.convert_with_local_state(_as_meant(well_formed(tex)), displaystyle=is_display)
    except LatexError:
        return None
    if _OTHER_TAG.search(whole):  # such as the link that \eqref makes
        return None
    inner = whole[whole.index(">") + 1 :].removesuffix("</math>")
    inner = re.sub(r'<(\w+[^<>]*?) id="[^"]*"', r"<\1", inner)
    return re.sub(r'<menclose notation="([^"]*)"', _enclosure, inner)


def _as_meant(tex: str) -> str:
    """Keeps what TeX would drop but a model means to show: text after a percent sign, and a line break."""
    tex = re.sub(r"\\.|%", lambda found: r"\%" if found[0] == "%" else found[0], tex)
    if r"\tag" in tex and not re.search(r"\\begin\{(equation|align|gather|multline)\*?\}", tex):
        return rf"\begin{{equation}}{tex}\end{{equation}}"
    if r"\\" in tex and r"\begin" not in tex:
        lines = "aligned" if "&" in tex else "gathered"
        return rf"\begin{{{lines}}}{tex}\end{{{lines}}}"
    return tex


def _is_too_large(tex: str) -> bool:
    """A command can nest without braces, as in "\\sqrt\\sqrt x", so commands are counted too."""
    if len(tex) > _LONGEST or len(re.findall(r"\\[a-zA-Z]", tex)) > _MOST_COMMANDS:
        return True
    steps = ((brace == "{") - (brace == "}") for brace in re.findall(r"\\.|[{}]", tex))
    return max(accumulate(steps, initial=0)) > _DEEPEST


def _enclosure(tag: re.Match[str]) -> str:
    style = ";".join(_ENCLOSURES[name] for name in tag[1].split() if name in _ENCLOSURES)
    return f'<menclose style="{style}"'
