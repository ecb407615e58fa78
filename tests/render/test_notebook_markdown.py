import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.render.notebook import markdown
from rxllm.render.notebook.markup import VERBATIM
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
    *(
        "|a|b|\n",
        "|-|-:|\n",
        "[",
        "![",
        "](",
        ")",
        "<",
        ">",
        '"',
        "&lt;",
        "\\(",
        "\\)",
        "$$",
        "$",
        "x^2",
        "\\[",
        "\\]",
        "{",
        "}",
        "[x] ",
        "<br>",
        "\x020\x03",
        "\u2028",
    ),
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


def test_a_link_with_no_address_goes_nowhere():
    assert Page(markdown.render("[a]()")).links == []


def test_an_image_becomes_a_link():
    page = Page(markdown.render("![a <b> chart](https://example.com/a.png?q=1)"))
    assert (page.lines, page.links) == (["[image: a <b> chart]"], ["https://example.com/a.png?q=1"])


@pytest.mark.parametrize(
    "source",
    [
        '{"name": "__init__", "a": ["*b*", "$x$", "\\n"]}',
        '[\n  {"name": "__init__"},\n\n  {"price": -1.5e3, "sold": null}\n]',
        '{"name": "__init__", "cut": "of',
        '{"name": "__init__", "cut": tr',
    ],
)
@pytest.mark.parametrize("before", ["", "Here:\n\n"])
def test_json_is_code(before, source):
    page = Page(markdown.render(before + source))
    assert "pre" in page.tags
    assert " ".join(page.lines).split() == (before + source).split()


@pytest.mark.parametrize("source", ["[1] says *so*", "[*a*](https://example.com)", "{*name*} is a blank"])
def test_what_only_begins_like_json_is_markdown(source):
    tags = Page(markdown.render(source)).tags
    assert ("em" in tags, "pre" in tags) == (True, False)


def test_a_task_list_has_boxes():
    page = Page(markdown.render("- [ ] *buy*\n- [x] sell\n- [y] keep\n\n[x] no list"))
    assert page.lines == ["☐ buy", "☑ sell", "[y] keep", "[x] no list"]


def test_br_breaks_a_line_only_in_a_cell():
    page = Page(markdown.render("|a<br>b|`<br>`|\n|-|-|\n|c<BR />d|<br x>|\n\ne<br>f"))
    assert page.lines == ["a", "b", "<br>", "c", "d", "<br x>", "e<br>f"]


def test_a_block_runs_in_the_direction_of_most_of_its_letters():
    blocks = markdown.Growing().add("Python היא שפת תכנות.\n\n- مرحبا\n\nIt means שלום.")
    assert [block.count('dir="rtl"') > 0 for block in blocks] == [True, True, False]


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
        assert "".join(growing.add(piece)) == markdown.render(source)


def test_a_growing_text_is_not_parsed_from_its_start(monkeypatch):
    parse, sizes = markdown._parser.parse, []
    monkeypatch.setattr(
        markdown._parser, "parse", lambda source, env: sizes.append(len(source)) or parse(source, env)
    )
    growing = markdown.Growing()
    for _ in range(200):
        blocks = growing.add("Paragraph.\n\n")
    assert (max(sizes), len(blocks)) == (36, 200)


@pytest.mark.parametrize(
    "costly",
    ["a" + "[" * 50_000, "![" * 2000 + "]" * 2000, "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "a\n" * 260],
    ids=["open brackets", "nested images", "missing cells"],
)
def test_costly_text_is_drawn_as_written(costly):
    source = f"**<b>**\n\n{costly}"
    expected = f'<div style="margin:8px 0 0;{VERBATIM}">**&lt;b&gt;**\n\n{costly}</div>'
    assert markdown.render(source) == expected


def test_long_tables_and_many_links_are_still_markdown():
    html = markdown.render("[a](https://example.com) [1] " * 3000 + "\n\n|a|b|\n|-|-|\n" + "|1|2|\n" * 3000)
    assert (html.count("<a "), html.count("<td ")) == (3000, 6000)
