"""Streams that every format must carry."""

from rxllm import (
    Citation,
    ErrorInfo,
    Image,
    LoopEnd,
    ProviderPart,
    Raw,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolProgress,
    ToolResult,
    ToolStart,
    Usage,
    normalize,
)
from tests.web.support import call, results, step

OVERLOADED = ErrorInfo("overloaded", "SECRET detail", True, 3, 529, "SECRET-request", "SECRET-code")
HOSTILE = 'a\n\ndata: [DONE]\r\n\r\nid: 9\nevent: done\u2028\x85</script>"\\'
CITATIONS = (
    Citation(url="https://example.com/a", title="A", start=1, end=3),
    Citation(url="javascript:alert(1)", title="Handbook"),
)

_private = step("Hi.", ProviderPart("compaction", {"content": "SECRET"}), input=normalize("SECRET prompt"))

ANSWERS = {
    "text": step(Reasoning("Hmm."), "Hello.", usage=Usage(10, 5, 4, reasoning_tokens=2)),
    "hostile": step(HOSTILE),
    "loop": [
        *step("Looking.", call("c1", city="Oslo"), call("c2"), reason="tool-calls", usage=Usage(10, 5)),
        ToolStart("c1"),
        ToolProgress("c1", {"percent": 50, "handle": object()}),
        ToolStart("c2"),
        *results(ToolResult("c1", "Rain", "weather"), ToolResult("c2", "KeyError: SECRET", "weather", True)),
        *step("SECRET summary", purpose="compaction"),
        *step("It rains.", usage=Usage(20, 7)),
        LoopEnd("stop", "SECRET detail", normalize("SECRET history")),
    ],
    "client-call": step(call("c1", city="Oslo"), call("c2"), reason="tool-calls"),
    "invalid-call": step(ToolCall("c1", "weather", None, '{"city": Oslo}', "Not JSON."), reason="tool-calls"),
    "cut-call": step(ToolCall("c1", "weather", None, "{}", "Cut off."), status="incomplete", reason="length"),
    "refusal": step(Refusal("I can't."), reason="refusal"),
    "cited": step("See: ", Text("this.", CITATIONS), Text("That.", CITATIONS)),
    "image": step(Image(b"png", "image/png"), Image(url="javascript:alert(1)"), Image(b"gif", "image/gif")),
    "retry": [*step("Abandoned", call("c1"), error=OVERLOADED, retrying=True), *step("Kept.")],
    "early-retry": [*step(error=OVERLOADED, retrying=True), *step("Kept.")],
    "failed": step("Half", error=OVERLOADED),
    "cancelled": step("Half", call("c1"), status="cancelled", reason="cancelled"),
    "cut": step("Half")[:3],
    "empty": [],
    "private": [_private[0], Raw({"SECRET": 1}), *_private[1:]],
}
