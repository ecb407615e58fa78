"""Reading the HTML that a notebook is sent."""

import re
from html.parser import HTMLParser

_TAGS = set(
    "div span p b strong em s a img br hr code pre blockquote ul ol li table thead tbody tr th td "  # noqa: SIM905
    "details summary h1 h2 h3 h4 h5 h6".split()
)
_BLOCKS = _TAGS - {"span", "b", "strong", "em", "s", "a", "code"}
_MATHML = re.compile(r"m[a-z]+|semantics|annotation-xml")
_OF_MATHML = set(
    "style class voffset display displaystyle scriptlevel encoding mathvariant accent accentunder stretchy "  # noqa: SIM905
    "form largeop movablelimits lspace rspace minsize maxsize width height linethickness symmetric".split()
)
_ATTRIBUTES = {
    "dir": "ltr|rtl",
    "style": r"[-\w:;,.% ]*(rgba?\([\d,.]+\)[-\w:;,.% ]*)*",
    "class": "rxllm tex2jax_ignore mathjax_ignore",
    "href": "(?is)(https?://|mailto:).*",
    "src": "data:image/(png|jpeg|gif|webp);base64,[\\w+/=]*",
    "target": "_blank",
    "rel": "noopener noreferrer",
    "alt": "image",
    "start": r"\d+",
    "open": "",
}


class Page(HTMLParser):
    """Refuses any tag or attribute that could run or load something, and tags that do not nest."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self._pieces, self._open = [], [], [], []
        self.formulas = []  # the symbols of each. `lines` has its source.
        self.feed(html)
        self.close()
        assert self._open == []
        self.lines = [" ".join(line.split()) for line in "".join(self._pieces).split("\n") if line.strip()]

    def handle_starttag(self, tag, attributes):
        if tag == "math" or ("math" in self._open and tag != "code"):
            assert _MATHML.fullmatch(tag)
            assert all(name in _OF_MATHML and "url" not in value for name, value in attributes), attributes
            self.formulas += [""] * (tag == "math")
            self._open.append(tag)
            return
        assert tag in _TAGS
        for name, value in attributes:
            assert re.fullmatch(_ATTRIBUTES[name], value or ""), (name, value)
        self.tags.append(f"{tag} open" if ("open", None) in attributes else tag)
        self.links += [value for name, value in attributes if name == "href"]
        self._pieces.append("\n" if tag in _BLOCKS else " " * ("border-radius" in str(attributes)))
        if tag not in ("img", "br", "hr"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        self._pieces.append("\n" * (tag in _BLOCKS))

    def handle_data(self, data):
        if "math" in self._open and "annotation-xml" not in self._open:
            self.formulas[-1] += data
        else:
            self._pieces.append(data)

    def handle_comment(self, data):
        raise AssertionError(data)
