"""When a loop stops, though the model would go on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import InvalidOperation

from rxllm.operators.misuse import require_count, require_sync
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.parts import ToolResult
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost, Dollars, dollars
from rxllm.runtime.naming import in_specs

DEFAULT_STEP_LIMIT = 10


@dataclass(frozen=True, kw_only=True)
class LoopState:
    """A loop between two steps, as `stop_when` and `prepare_step` see it.

    Attributes:
        steps: The number of answers so far. Retries and compactions are not counted.
        messages: What the next step will be sent.
        last: How the last step ended, or `None` before the first.
        results: The results of the last step's calls.
        total_cost: Call it for the cost so far. It gives `None` if a price is unknown.

    Example:
        ```python
        from rxllm import pipelines, sources

        def a_tool_failed(state: pipelines.LoopState) -> bool:
            return any(result.is_error for result in state.results)

        model = sources.fake(sources.fake_call("no_such_tool"), "Sorry.")
        end = await pipelines.loop(model, "High tide?", stop_when=a_tool_failed)
        assert end.reason == "condition"
        ```
    """

    steps: int
    messages: Transcript
    last: StepEnd | None
    results: tuple[ToolResult, ...]
    total_cost: Callable[[], Cost | None]


@dataclass(frozen=True)
class StopCondition:
    """A reason for a loop to stop. `a | b` is met when either is, and `a & b` when both are.

    Attributes:
        check: Gives the reason for `loop.end`, or `None` to go on.
        limits_steps: Whether it is sure to be met after some number of steps.
        needs_prices: Whether `check` reads the cost, so that the price list must be loaded first.
        steps_named: The largest number given to a `step_limit` in it.

    Example:
        ```python
        from rxllm import pipelines

        done = pipelines.tool_called("submit") | pipelines.step_limit(30)
        ```
    """

    check: Callable[[LoopState], str | None]
    limits_steps: bool = False
    needs_prices: bool = False
    steps_named: int = 0

    def __or__(self, other: "Condition") -> "StopCondition":
        second = _as_condition(other)
        limits_steps = self.limits_steps or second.limits_steps
        return self._joined(second, lambda state: self.check(state) or second.check(state), limits_steps)

    def __and__(self, other: "Condition") -> "StopCondition":
        second = _as_condition(other)
        limits_steps = self.limits_steps and second.limits_steps
        return self._joined(second, lambda state: self.check(state) and second.check(state), limits_steps)

    def _joined(
        self, other: "StopCondition", check: Callable[[LoopState], str | None], limits_steps: bool
    ) -> "StopCondition":
        needs_prices = self.needs_prices or other.needs_prices
        return StopCondition(check, limits_steps, needs_prices, max(self.steps_named, other.steps_named))


Condition = StopCondition | Callable[[LoopState], bool | str | None]


@in_specs("condition", "steps")
def step_limit(steps: int) -> StopCondition:
    """Stops a loop after a number of answers, with the reason "step-limit".

    Args:
        steps: The most answers. The calls of the last one still run.

    Example:
        ```python
        from rxllm import pipelines, sources

        def tide() -> str:
            return "Noon."

        model = sources.fake(sources.fake_call("tide"), "At noon.")
        end = await pipelines.loop(model, "High tide?", tools=[tide], stop_when=pipelines.step_limit(1))
        assert end.reason == "step-limit"
        ```
    """
    require_count("A step limit", steps, least=1)
    return StopCondition(
        lambda state: "step-limit" if state.steps >= steps else None, limits_steps=True, steps_named=steps
    )


@in_specs("condition", "names")
def tool_called(*names: str) -> StopCondition:
    """Stops a loop once one of these tools has run without an error, with the reason "tool-called".

    Args:
        *names: The names of the tools.

    Example:
        ```python
        from rxllm import pipelines, sources

        def submit(answer: int) -> str:
            return "Received."

        model = sources.fake(sources.fake_call("submit", answer=4))
        end = await pipelines.loop(model, "2 + 2?", tools=[submit], stop_when=pipelines.tool_called("submit"))
        assert end.reason == "tool-called"
        ```
    """
    for name in names:
        if not isinstance(name, str):
            raise MisuseError(
                f'tool_called takes names, as in tool_called("search", "submit"), not {name!r}.'
            )

    def check(state: LoopState) -> str | None:
        succeeded = (each for each in state.results if not (each.is_error or each.denied))
        return "tool-called" if any(each.name in names for each in succeeded) else None

    return StopCondition(check)


@in_specs("condition", "amount")
def cost_limit(amount: Dollars) -> StopCondition:
    """Stops a loop once it has cost this much, with the reason "cost-limit".

    It is checked between steps, so the last step may go over. For a cap that also cuts a running step, use
    `ops.budget`. A model with no known price stops the loop, with the reason "unknown-cost".

    Args:
        amount: The limit in dollars, sub-agents included.

    Example:
        ```python
        from rxllm import pipelines, sources

        await pipelines.loop(sources.fake("At noon."), "High tide?", stop_when=pipelines.cost_limit(0.50))
        ```
    """
    try:
        limit = dollars(amount)
        is_amount = limit >= 0  # NaN raises here
    except InvalidOperation:
        is_amount = False
    if not is_amount:
        raise MisuseError(f"cost_limit takes a number of dollars from 0 up, not {amount!r}.")

    def check(state: LoopState) -> str | None:
        if (cost := state.total_cost()) is None:
            return "unknown-cost"
        return "cost-limit" if cost.total >= limit else None

    return StopCondition(check, needs_prices=True)


def any_of(conditions: Condition | Iterable[Condition]) -> StopCondition:
    """Joins the conditions of `stop_when`, and adds the default step limit if they might never be met."""
    combined = StopCondition(lambda _: None)
    for condition in conditions if isinstance(conditions, Iterable) else [conditions]:
        combined |= condition
    if combined.limits_steps:
        return combined
    # `step_limit(20) & other` cannot be met before step 20, so the default counts from there.
    return combined | step_limit(combined.steps_named + DEFAULT_STEP_LIMIT)


def _as_condition(given: Condition) -> StopCondition:
    if isinstance(given, StopCondition):
        return given
    if not callable(given):
        raise MisuseError(f"stop_when takes conditions, such as pipelines.step_limit(20), not {given!r}.")
    require_sync(stop_when=given)

    def check(state: LoopState) -> str | None:
        met = given(state)
        return (met if isinstance(met, str) else "condition") if met else None

    return StopCondition(check)
