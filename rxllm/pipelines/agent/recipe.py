"""The arguments of `pipelines.loop`, checked."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from reactivex import Observable

from rxllm.operators.tool_running.state import ToolSettings
from rxllm.pipelines.agent.changes import StepChanges
from rxllm.pipelines.agent.compaction import Compaction
from rxllm.pipelines.agent.conditions import LoopState, StopCondition
from rxllm.pipelines.agent.inbox import InboxSource
from rxllm.pipelines.agent.resuming import Decisions
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import Event
from rxllm.protocol.transcript import Transcript
from rxllm.requesting.model_function import ModelLike
from rxllm.stores.session import Session

EachStep = Sequence[Callable[[Observable[Event]], Observable[Event]]]
Changes = StepChanges | None
PrepareStep = Callable[[LoopState], Changes | Awaitable[Changes]]


def checked_each_step(each_step: EachStep) -> EachStep:
    """The operators as a tuple, which can be applied any number of times."""
    if callable(each_step):
        raise MisuseError("`each_step` is a list of operators, even of one.")
    return tuple(each_step)


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe:
    """What every subscription to one loop starts from."""

    model: ModelLike
    input: Transcript
    options: dict[str, Any]  # of `sources.chat`
    settings: ToolSettings
    stop_when: StopCondition
    each_step: EachStep
    prepare_step: PrepareStep | None
    compaction: Compaction | None
    session: Session | None
    decisions: Decisions
    inbox: InboxSource | None

    def with_operators(self, request: Observable[Event]) -> Observable[Event]:
        for apply in self.each_step:
            request = apply(request)
        return request
