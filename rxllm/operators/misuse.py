"""Checks that operators and pipelines share. Each error says what to write instead."""

from collections.abc import Iterable
from inspect import iscoroutinefunction
from numbers import Integral

from reactivex import Observable

from rxllm.protocol.errors import MisuseError
from rxllm.runtime.flow import Flow


def require_count(name: str, count: object, *, least: int) -> None:
    """Refuses a value that is not a whole number from `least` up."""
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < least:
        raise MisuseError(f"{name} cannot be {count!r}. It is a whole number from {least} up.")


def require_sync(advice: str = "", /, **callbacks: object) -> None:
    """Refuses `async def` callbacks. They would never run, and the coroutine would count as true."""
    for name, callback in callbacks.items():
        if callback is None:
            continue
        if iscoroutinefunction(callback) or iscoroutinefunction(type(callback).__call__):
            raise MisuseError(f"rxllm does not await `{name}`, so it cannot be `async def`. {advice}".strip())


def several_streams_error(operator_name: str) -> MisuseError:
    """The error for an operator that reads one stream, and was put after `compare`."""
    return MisuseError(f"{operator_name} reads one stream. Pipe it into each of the streams instead.")


def require_streams(what: str, sources: Iterable[object]) -> None:
    for source in sources:
        if not isinstance(source, Observable):
            raise MisuseError(f"{what} takes streams, such as sources.chat(model, input), not {source!r}.")


def refuse_repetition(flow: Flow, what: str, stream: object) -> None:
    """Refuses any composition in which a tool could run twice.

    `stream` identifies the loop or `run_tools` that is being subscribed to, and `what` names it in errors.
    """
    if flow.downstream.finds_calls:
        raise MisuseError(
            f"parse_tool_calls cannot come after {what}: the calls would be found too late to run. "
            "Put it before run_tools, or in the loop's each_step=[...]."
        )
    if flow.downstream.runs_tools:
        raise MisuseError(
            f"Tools would run twice, since something after {what} runs them too. "
            "A loop runs its own, and takes the options of run_tools."
        )
    if repeated_by := flow.downstream.repeated_by:
        raise MisuseError(
            f"{repeated_by} cannot come after {what}: it would repeat requests and tools that have run. "
            "Put it before run_tools, or in the loop's each_step=[...]."
        )
    if (stream, flow.downstream.parent) in flow.subscription.ran_tools:
        raise MisuseError(
            f"An operator such as retry or repeat subscribed again to {what}, which has already run tools. "
            "To retry a request, use each_step=[ops.retry()]. To run it all again, use reactivex.defer."
        )
