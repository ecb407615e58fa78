"""Compositions that cannot work, refused with the way to write them."""

from collections.abc import Iterable

from reactivex import Observable

from rxllm.protocol.errors import MisuseError
from rxllm.runtime.flow import Flow


def require_streams(what: str, sources: Iterable[object]) -> None:
    for source in sources:
        if not isinstance(source, Observable):
            raise MisuseError(f"{what} takes streams, such as sources.chat(model, input), not {source!r}.")


def refuse_repetition(flow: Flow, what: str, stream: object) -> None:
    """`stream` stands for the loop or `run_tools` that is being subscribed to."""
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
