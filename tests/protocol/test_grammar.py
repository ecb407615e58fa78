import pytest
import reactivex

from rxllm import (
    ContentEnd,
    ContentStart,
    ErrorInfo,
    LoopEnd,
    Message,
    ProtocolError,
    ReasoningDelta,
    StepEnd,
    StepStart,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolProgress,
    ToolStart,
    Usage,
    UsageUpdate,
)
from tests.support.streams import collect

START, END = StepStart(), StepEnd("completed", Message("assistant"))
TEXT, CALL = ContentStart(0, "text"), ContentStart(0, "tool-call", "a", "f")

BROKEN = [
    ("a stream has at least one step", []),
    ("a stream begins with step.start", [TEXT]),
    ("a stream holds only events", [START, "text"]),
    ("a step ends with step.end before step.start", [START, START]),
    ("a step ends with step.end before the end of the stream", [START]),
    ("a step has exactly one step.end", [START, END, END]),
    ("a step closes its parts before step.end", [START, TEXT, END]),
    (
        "a step follows one that is retrying",
        [START, StepEnd("cancelled", Message("assistant"), retrying=True)],
    ),
    ("a step has an error exactly when it failed", [START, StepEnd("failed", Message("assistant"))]),
    (
        "a failed step has no reason",
        [START, StepEnd("failed", END.message, None, "stop", ErrorInfo("auth", ""))],
    ),
    ("the message holds exactly the step's parts", [START, TEXT, ContentEnd(0, Text("")), END]),
    ("indexes count up from 0", [START, ContentStart(1, "text")]),
    ("a delta belongs to an open part", [START, TextDelta(0, "a")]),
    ("a delta has its part's type", [START, TEXT, ReasoningDelta(0, "a")]),
    ("a part's deltas join to its content", [START, TEXT, TextDelta(0, "a"), ContentEnd(0, Text("b"))]),
    ("a part's deltas join to its content", [START, CALL, ContentEnd(0, ToolCall("a", "f", {}, "{}"))]),
    ("a call's id never changes", [START, CALL, ToolCallDelta(0, "b", "{")]),
    ("a call has its own id", [START, CALL, ContentStart(1, "tool-call", "a", "f")]),
    ("tool events come between a call's content.end and its result", [START, CALL, ToolStart("a")]),
    ("a tool starts once", [START, CALL, ContentEnd(0, ToolCall("a", "f", {})), ToolProgress("a", 1)]),
    ("a result answers one call of its step, once", [START, END, ContentStart(0, "tool-result", "a")]),
    ("tool results come after step.end", [START, END, TEXT]),
    ("usage occurs inside a step", [START, END, UsageUpdate(Usage())]),
    ("nothing follows loop.end", [START, END, LoopEnd("stop"), START]),
]


@pytest.mark.parametrize(("rule", "events"), BROKEN)
def test_a_broken_rule_is_named_with_its_event(rule, events):
    with pytest.raises(ProtocolError) as raised:
        collect(reactivex.from_iterable(events))
    assert rule in str(raised.value)
    assert f"at event {len(events)}: {events[-1] if events else None!r}" in str(raised.value)
