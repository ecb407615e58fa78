"""When a loop stops, though the model would go on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.parts import ToolResult
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost, Dollars, dollars
from rxllm.runtime.naming import in_specs

DEFAULT_STEP_LIMIT = 10


@dataclass(frozen=True, kw_only=True)
class LoopState:
    """A loop between two steps."""

    steps: int  # answers so far; retries and compactions are not counted
    messages: Transcript  # what the next step will be sent
    last: StepEnd | None
    results: tuple[ToolResult, ...]  # of the last step's calls
    total_cost: Callable[[], Cost | None]  # worked out when called


@dataclass(frozen=True)
class StopCondition:
    """`check` gives the reason for `loop.end`, or `None` to go on. Combine with `|` and `&`."""

    check: Callable[[LoopState], str | None]
    limits_steps: bool = False
    needs_prices: bool = False

    def __or__(self, other: "Condition") -> "StopCondition":
        second = _as_condition(other)
        return self._joined(second, lambda state: self.check(state) or second.check(state))

    def __and__(self, other: "Condition") -> "StopCondition":
        second = _as_condition(other)
        return self._joined(second, lambda state: self.check(state) and second.check(state))

    def _joined(self, other: "StopCondition", check: Callable[[LoopState], str | None]) -> "StopCondition":
        return StopCondition(
            check, self.limits_steps or other.limits_steps, self.needs_prices or other.needs_prices
        )


Condition = StopCondition | Callable[[LoopState], bool | str | None]


@in_specs("condition", "steps")
def step_limit(steps: int) -> StopCondition:
    if steps < 1:
        raise MisuseError(f"A step limit cannot be {steps}.")
    return StopCondition(lambda state: "step-limit" if state.steps >= steps else None, limits_steps=True)


@in_specs("condition", "names")
def tool_called(*names: str) -> StopCondition:
    """Met once one of these tools has run without an error."""

    def check(state: LoopState) -> str | None:
        return (
            "tool-called"
            if any(each.name in names and not (each.is_error or each.denied) for each in state.results)
            else None
        )

    return StopCondition(check)


@in_specs("condition", "amount")
def cost_limit(amount: Dollars) -> StopCondition:
    """Checked between steps. A model with no known price stops the loop, as "unknown-cost"."""
    limit = dollars(amount)

    def check(state: LoopState) -> str | None:
        cost = state.total_cost()
        return "unknown-cost" if cost is None else "cost-limit" if cost.total >= limit else None

    return StopCondition(check, needs_prices=True)


def any_of(conditions: Condition | Iterable[Condition]) -> StopCondition:
    """The default step limit applies unless one of the conditions is a step limit."""
    combined = StopCondition(lambda _: None)
    for condition in conditions if isinstance(conditions, Iterable) else [conditions]:
        combined |= condition
    return combined if combined.limits_steps else combined | step_limit(DEFAULT_STEP_LIMIT)


def _as_condition(given: Condition) -> StopCondition:
    if isinstance(given, StopCondition):
        return given
    if not callable(given):
        raise MisuseError(f"stop_when takes conditions, such as pipelines.step_limit(20), not {given!r}.")

    def check(state: LoopState) -> str | None:
        met = given(state)
        return (met if isinstance(met, str) else "condition") if met else None

    return StopCondition(check)
