"""The settings of `run_tools`, what it remembers from step to step, and its view of one call."""

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rxllm.operators.misuse import require_count
from rxllm.protocol.events import Bill, ContentEnd, ToolWaiting
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.messages import WaitingCall
from rxllm.protocol.parts import ToolCall, ToolResult
from rxllm.runtime.flow import Flow, Gate
from rxllm.runtime.journal import Journal
from rxllm.runtime.promise import Promise
from rxllm.runtime.worker import Worker
from rxllm.tools.repeats import RepeatDetector
from rxllm.tools.results import Decision, failure

NOT_STARTED = "The call was cancelled before it started, and did nothing."

Outcome = ToolResult | ToolWaiting


class ToolRun:
    """One call, from the moment that the model begins to write it. `on_call` gets it.

    Await it for the `ToolResult`. If the call has to wait for a later run, the result only says so.

    Attributes:
        call_id: The call's id.
        name: The tool's name.
        state: `"pending"`, then `"running"`, and last `"done"` or `"waiting"`.

    Example:
        ```python
        from rxllm import pipelines, sources

        def tide() -> str:
            return "Noon."

        async def show(run):
            print(run.name, (await run).content)

        model = sources.fake(sources.fake_call("tide"), "At noon.")
        await pipelines.loop(model, "High tide?", tools=[tide], on_call=show)
        ```
    """

    def __init__(self, call_id: str, name: str) -> None:
        self.call_id, self.name = call_id, name
        self.state: Literal["pending", "running", "done", "waiting"] = "pending"
        self.done: Promise[ToolResult] = Promise()
        self._outcome: Outcome | None = None
        self._bills: tuple[Bill, ...] = ()

    def __await__(self) -> Generator[Any, None, ToolResult]:
        return self.done.__await__()

    def __repr__(self) -> str:
        return f"ToolRun({self.name}, {self.call_id}, {self.state})"

    def _finish(self, outcome: Outcome) -> None:
        """Only the first call has an effect."""
        if self._outcome is not None:
            return
        self._outcome = outcome
        if isinstance(outcome, ToolResult):
            self.state = "done"
            self.done.settle(outcome)
        else:
            self.state = "waiting"
            self.done.settle(ToolResult(self.call_id, "The call waits for a decision.", self.name))


@dataclass(frozen=True, kw_only=True)
class ToolSettings:
    """The options of `run_tools`, checked and with their defaults."""

    max_concurrency: int = 8
    tool_timeout: float | None = None
    grace: float = 1
    context: object = None
    before_tool: Callable[[ToolCall], Decision | Awaitable[Decision]] | None = None
    after_tool: Callable[[ToolCall, ToolResult], object] | None = None
    allow_repeat: Callable[[ToolCall], bool | Awaitable[bool]] | None = None
    on_call: Callable[[ToolRun], object] | None = None

    def __post_init__(self) -> None:
        check_seconds(tool_timeout=self.tool_timeout)
        check_seconds(grace=self.grace, may_be_zero=True)
        require_count("max_concurrency", self.max_concurrency, least=1)


class Resumed(NamedTuple):
    """A call that was left waiting by an earlier run, and what is to become of it."""

    waiting: WaitingCall
    decision: Decision  # None for a call that has yet to be judged
    asks_hook: bool = False  # `before_tool` may not have seen the call
    inner_decisions: Mapping[str, Decision] = {}  # for its sub-agent


@dataclass
class ToolMemory:
    """What outlasts a step."""

    ids: set[str] = field(default_factory=set)
    repeats: RepeatDetector = field(default_factory=RepeatDetector)
    sequential_threads: deque[Worker] = field(default_factory=lambda: deque(maxlen=1))  # the latest
    repeat_error: str | None = None  # why a call was refused as a repeat
    stream: object = None  # stands for a `run_tools` that is used without a loop
    has_run: bool = False
    resumed: dict[str, Resumed] = field(default_factory=dict)
    journal: Journal | None = None
    sub_agent_gates: tuple[Gate, ...] = ()

    def note_if_ran(self, flow: Flow, stream: object) -> None:
        """Lets `refuse_repetition` catch a second subscription to a stream that has run tools."""
        if self.has_run:
            flow.subscription.ran_tools.add((stream, flow.downstream.parent))

    def not_started(self, call: ToolCall) -> Outcome:
        """The outcome of a call that did not start. A resumed one may have run before, so it waits again."""
        if resumed := self.resumed.get(call.id):
            return ToolWaiting(resumed.waiting.call, resumed.waiting.reason)
        return failure(call, NOT_STARTED)

    def note(self, outcome: Outcome) -> None:
        """Adds the outcome to the next write to the session, if there is one."""
        if self.journal:
            self.journal.note(ContentEnd(0, outcome) if isinstance(outcome, ToolResult) else outcome)
