import subprocess
import sys

import pytest

from rxllm import (
    Citation,
    ErrorInfo,
    File,
    Image,
    Message,
    ProviderPart,
    Reasoning,
    Refusal,
    StepEnd,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Transcript,
    Usage,
    pipelines,
    sources,
    tool,
)
from rxllm.sinks.display import Results
from tests.sinks.pages import Page


def page(*parts):
    return Page(Message.assistant(*parts)._repr_html_())


def test_a_transcript_puts_each_result_on_the_card_of_its_call():
    transcript = Transcript(
        (
            Message.system("Be brief.", sections={"old": None}, add_tools=[ToolSpec("add", "", {})]),
            Message.user("What is *1* + 2?"),
            Message.assistant(Reasoning("Use the tool."), ToolCall("a", "add", {"x": 1, "y": [2]})),
            Message.tool(ToolResult("a", "3")),
            Message("assistant", (Text("It is *3*"),), "p/m", status="incomplete", reason="length"),
        )
    )
    assert Page(transcript._repr_html_()).lines == [
        *("system", "Be brief.", "[old] (deleted)", "[adds the tool add]"),
        *("user", "What is *1* + 2?"),
        *("assistant", "Reasoning · 3 words", "Use the tool.", "add", "x: 1", "y: [2]", "done", "→ 3"),
        *("assistant", "It is 3", "The answer was cut short It reached the limit on output tokens."),
        *("p/m · incomplete · length",),
    ]


def test_a_result_without_its_call_is_still_shown():
    message = Message.tool(ToolResult("a", "No such city.", "weather", is_error=True))
    assert Page(message._repr_html_()).lines == ["tool", "weather", "failed", "→ No such city."]


def test_an_invalid_call_shows_its_text_and_why():
    assert page(ToolCall("a", "add", None, '{"x', "Cut off.")).lines[1:] == [
        "add",
        '{"x',
        "invalid",
        "Cut off.",
    ]


def test_long_results_are_clipped():
    lines = Page(Message.tool(ToolResult("a", "x" * 10_000))._repr_html_()).lines
    assert lines[-1] == f"→ {'x' * 4000} … 6,000 more characters"


def test_cited_parts_make_one_paragraph_with_numbered_sources():
    atlas, notes = Citation(url="https://example.com/a", title="Atlas"), Citation(title="Notes", end=4)
    shown = page("They say ", Text("it is blue ", (atlas,)), Text("deep and wide.", (notes, atlas)))
    assert shown.lines[1:] == ["They say it is blue⁽¹⁾ deep⁽²⁾ and wide.⁽¹⁾", "1. Atlas", "2. Notes"]
    assert shown.links == ["https://example.com/a"]


@pytest.mark.parametrize(
    ("part", "lines"),
    [
        (Image(b"png", "image/png"), []),
        (Image(b"<svg/>", "image/svg+xml"), ["[image: image/svg+xml, 6 bytes]"]),
        (Image(bytes(5_000_001), "image/png"), ["[image: image/png, 5,000,001 bytes]"]),
        (Image(url="https://example.com/a.png"), ["[image: https://example.com/a.png]"]),
        (File(b"pdf", "image/png", name="a.pdf"), []),
        (File(b"%", "application/pdf", name="a.pdf"), ["[file: a.pdf, application/pdf, 1 byte]"]),
    ],
    ids=range(6),
)
def test_only_raster_bytes_become_a_picture(part, lines):
    shown = page(part)
    assert (shown.lines[1:], "img" in shown.tags) == (lines, not lines)


def test_every_field_stays_text():
    bad = "\"'><img src=x onerror=alert(1)></div>\ud83d"
    parts = (
        Text(bad, (Citation(url="javascript:x", title=bad), Citation(url=f"https://example.com/{bad}"))),
        *(Reasoning(bad), Refusal(bad), Image(b"x", bad, bad), File(None, bad, bad, bad)),
        *(ToolCall(bad, bad, {bad: bad}), ToolCall("b", bad, None, bad, bad), ToolResult(bad, bad, bad)),
        *(ProviderPart(bad, {bad: bad}), ProviderPart(bad, {}, bad)),
    )
    message = Message("assistant", parts, bad, status="incomplete", reason=bad)
    end = StepEnd("failed", message, reason=bad, error=ErrorInfo(bad, bad))
    transcript = Transcript((Message.system(bad, sections={bad: bad}), Message.user(bad), message))
    for value in (transcript, Results({bad: end})):
        assert "img" not in Page(value._repr_html_().encode().decode()).tags


def test_a_result_has_its_usage():
    end = StepEnd("completed", Message("assistant", (Text("Hi"),), "p/m"), Usage(1200, 2))
    assert Page(end._repr_html_()).lines == ["Hi", "p/m · 1,200 tokens in · 2 tokens out"]


def test_a_plain_repr_leaves_out_the_bytes():
    message = Message.user(Image(bytes(3_000_000), "image/png"))
    assert repr(message) == (
        "Message(role='user', content=(Image(data=<3,000,000 bytes>, media_type='image/png'),))"
    )


def test_without_the_extra_there_is_no_rich_repr(monkeypatch):
    monkeypatch.setitem(sys.modules, "markdown_it", None)
    assert Message.user("Hi")._repr_html_() is None


def test_importing_loads_none_of_the_extra():
    code = "import sys, rxllm.sinks.display; print({'IPython', 'markdown_it', 'pygments'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_end_of_a_loop_shows_its_conversation_and_what_waits():
    @tool(approval=True)
    def refund(order: int): ...

    def clerk():
        return pipelines.loop(
            sources.fake(sources.fake_call("refund", order=12), id="b"), "Go", tools=[refund]
        )

    model = sources.fake([sources.fake_call("clerk"), Usage(1, 1)], id="a")
    end = pipelines.loop(model, "Refund 12.", tools=[clerk]).run()
    lines = Page(end._repr_html_()).lines
    assert lines[:-1] == [
        *("user", "Refund 12.", "assistant", "clerk", "waits for its sub-agent", "Sub-agent clerk"),
        *("user", "Go", "assistant", "refund", "order: 12", "waits for approval", "fake/b", "fake/a"),
        "Waiting for a decision on refund (a-0-0/b-0-0). Run the loop again with decisions=.",
    ]
    assert lines[-1].startswith(f"waiting · {end.usage.input_tokens} tokens in")
