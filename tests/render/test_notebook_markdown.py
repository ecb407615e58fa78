import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.render.notebook import markdown
from tests.sinks.pages import Page

PIECES = (
    *(
        "word ",
        "\n",
        "\n\n",
        "\r",
        "    ",
        "# ",
        "- ",
        "1. ",
        "2",
        "> ",
        "```",
        "```py\n",
        "`",
        "**",
        "---",
        "=",
    ),
    *("|a|b|\n", "|-|-:|\n", "[", "![", "](", ")", "<", ">", '"', "&lt;", "\\(", "\\)", "$$", "\u2028"),
    *("https://example.com", "javascript:x", "<img src=x>", "</div>", "<!--"),
)
sources = st.lists(st.sampled_from(PIECES), max_size=30)


def test_lists_tables_and_code():
    page = Page(markdown.render("# T\n- a\n- **b**\n\n|x|y|\n|-|-:|\n|1|2|\n\n```\nif a < b:\n```"))
    assert page.lines == ["T", "a", "b", "x", "y", "1", "2", "if a < b:"]
    assert " ".join(page.tags) == "h1 ul li li strong table thead tr th th tbody tr td td pre"


def test_code_is_coloured_in_known_languages_only():
    assert Page(markdown.render("```python\nreturn '<b>'\n```")).tags == ["pre", "span", "span"]
    assert Page(markdown.render('```"><b>\nreturn 1\n```')).tags == ["pre"]


@pytest.mark.parametrize(
    "source",
    [
        "<script>alert(1)</script>",
        '<img src="https://example.com/a.png">',
        "[a](javascript:alert(1))",
        "[a](JaVaScRiPt:alert(1))",
        "<javascript:alert(1)>",
        "[a](data:text/html,x)",
        "![a](data:image/svg+xml;base64,AAAA)",
        "[a](../other.ipynb)",
        "[a](//example.com)",
        "[1]: https://example.com",
    ],
)
def test_what_could_run_or_load_stays_text(source):
    page = Page(markdown.render(source))
    assert (page.lines, page.tags) == ([source], ["p"])


def test_an_image_becomes_a_link():
    page = Page(markdown.render("![a <b> chart](https://example.com/a.png?q=1)"))
    assert (page.lines, page.links) == (["[image: a <b> chart]"], ["https://example.com/a.png?q=1"])


def test_a_formula_keeps_its_backslashes_and_stars():
    page = Page(markdown.render(r"So \(a*b*c\) and $$\{x\}$$ cost $5 or $6."))
    assert page.lines == [r"So \(a*b*c\) and $$\{x\}$$ cost $5 or $6."]


def test_marks_that_reorder_a_line_are_made_visible():
    assert Page(markdown.render("a\u202eb &#x202e;")).lines == [r"a\u202eb \u202e"]


@given(sources)
def test_any_text_gives_harmless_html(pieces):
    Page(markdown.render("".join(pieces)))


@given(sources)
def test_a_growing_text_looks_as_it_would_if_parsed_whole(pieces):
    growing, source = markdown.Growing(), ""
    for piece in pieces:
        source += piece
        assert growing.render(source) == markdown.render(source)


def test_a_growing_text_is_not_parsed_from_its_start(monkeypatch):
    parse, sizes = markdown._parser.parse, []
    monkeypatch.setattr(
        markdown._parser, "parse", lambda source, env: sizes.append(len(source)) or parse(source, env)
    )
    growing = markdown.Growing()
    for count in range(1, 200):
        growing.render("Paragraph.\n\n" * count)
    assert max(sizes) == 36
    assert Page(growing.render("Another")).lines == ["Another"]


@pytest.mark.parametrize(
    "costly",
    ["[" * 50_000, "![" * 2000 + "]" * 2000, "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "a\n" * 260],
    ids=["open brackets", "nested images", "missing cells"],
)
def test_costly_text_is_drawn_as_written(costly):
    source = f"**<b>**\n\n{costly}"
    expected = f'<div style="margin:8px 0;white-space:pre-wrap">**&lt;b&gt;**\n\n{costly}</div>'
    assert markdown.render(source) == markdown.Growing().render(source) == expected


def test_long_tables_and_many_links_are_still_markdown():
    html = markdown.render("[a](https://example.com) [1] " * 3000 + "\n\n|a|b|\n|-|-|\n" + "|1|2|\n" * 3000)
    assert (html.count("<a "), html.count("<td ")) == (3000, 6000)
