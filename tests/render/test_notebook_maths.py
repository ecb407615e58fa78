import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm.render.notebook import markdown
from tests.sinks.pages import Page

SIGNS = str.maketrans("\N{MINUS SIGN}\N{ASTERISK OPERATOR}", "-*")


def page(source):
    return Page(markdown.render(source))


@pytest.mark.parametrize(
    ("source", "formulas"),
    [
        ("$a*b*c$", ["a*b*c"]),
        (r"So \(a_1 + b_1\), **$x$** and the $n$th.", ["a1+b1", "x", "n"]),
        ("$$\nx^3\n- 2x^2\n+ 5\n$$", ["x3-2x2+5"]),
        ("So: $$\nx\n- 2\n- 3\n$$ and on", ["x-2-3"]),
        ("\\[\nx\n\n=\n1\n\\]", ["x=1"]),
        ("1. Take\n   $$\n   x\n   - 2\n   $$\n2. Stop", ["x-2"]),
        ("> $$\n> x\n> - 2\n> $$", ["x-2"]),
        ("|a|b|\n|-|-|\n|$P(A|B)$|$|x|$|", ["P(A|B)", "|x|"]),
        ("It costs $5, so $2x$ is $10.", ["2x"]),
        ("Where $ x + y $ is, and $$z$$ too", ["x+y", "z"]),
        ("面积是$x^2$。", ["x2"]),
        ("$50% + 1$", ["50%+1"]),
        (r"$$E = m \tag{1}$$", ["E=m(1)"]),
    ],
)
def test_formulas_are_typeset_before_markdown_sees_them(source, formulas):
    assert [each.translate(SIGNS) for each in page(source).formulas] == formulas


@pytest.mark.parametrize(
    "source",
    [
        *("$5 and $10", "From $5-$10, or $5/$6.", "5$ or 10$", "5 $ and 10 $", "US$5 or A$7", "$5 (in US$)"),
        *("$HOME/$USER and $a,$b", "Cheap ($$) or dear ($$$) or not ($$)", "Price: $$\nGood\n\nPrice: $$"),
        *(
            "$ cheap\n$$ fair\n$$$ dear",
            "$$ means fair prices",
            "$1,000 a month, paid in $.",
            "https://example.com/?$top=1&$skip=2",
        ),
    ],
)
def test_prices_and_variables_are_left_alone(source):
    shown = page(source)
    assert (shown.formulas, shown.lines) == ([], [line for line in source.split("\n") if line])


def test_code_and_escapes_are_not_maths():
    shown = page("`$x$` \\$y\\$ \\[1\\]\n\n```\necho $$ $a$\n$$\nb\n$$\n```\n\n    \\(z\\)")
    assert (shown.formulas, shown.lines) == ([], ["$x$ $y$ [1]", "echo $$ $a$", "$$", "b", "$$", r"\(z\)"])


def test_a_formula_that_is_still_arriving_keeps_its_signs():
    shown = page("So\n$$\nx\n- 2x^2\n+ 5")
    assert (shown.lines, "li" in shown.tags) == (["So", "$$", "x", "- 2x^2", "+ 5"], False)


@pytest.mark.parametrize(
    "tex",
    [
        *(
            r"\href{https://example.com}{a}",
            r"\includegraphics{a.png}",
            r"\style{color:red}{a}",
            r"\eqref{a}",
        ),
        *(r"\def\a{b}\a", r"\frac{a*b*c", "{" * 500 + "a" + "}" * 500, r"\sqrt[" * 500 + " a", "a+" * 3000),
    ],
    ids=lambda tex: tex[:16],
)
def test_what_cannot_be_typeset_safely_is_shown_as_written(tex):
    shown = page(f"$${tex}$$")
    assert (shown.formulas, shown.lines, shown.links) == ([], [f"$${tex}$$"], [])


TEX = (
    *(r"\text{", r"\color{", r"\label{", r"\operatorname{", r"\tag{", r"\boxed{", r"\cancel{", r"\hspace{"),
    *(
        r"\begin{align}",
        r"\end{align}",
        r"\\",
        "&",
        "{",
        "}",
        "}",
        "^",
        "x",
        "red",
        "\ud83d",
        '"',
        "<b>",
        "</math>",
        "<",
    ),
)


@given(st.lists(st.sampled_from(TEX), max_size=8))
def test_any_formula_gives_harmless_html(pieces):
    assert page(f"$${''.join(pieces)}$$").links == []
