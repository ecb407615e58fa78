"""Compositions that cannot work, refused with the way to write them."""

from collections.abc import Iterable

from reactivex import Observable

from rxllm.protocol.errors import MisuseError
from rxllm.runtime.flow import Flow


def require_streams(what: str, sources: Iterable[object]) -> None:
    for source in sources:
        if not isinstance(source, Observable):
            raise MisuseError(f"{what} takes streams, such as sources.chat(model, input), not {source!r}.")


def after_compare(operator: str) -> MisuseError:
    return MisuseError(f"{operator} cannot come after compare. Pipe it into each of the streams instead.")


def refuse_repetition(flow: Flow, what: str) -> None:
    if flow.runs_tools:
        raise MisuseError(
            f"Tools would run twice, since something after {what} runs them too. "
            "A loop runs its own, and takes the options of run_tools."
        )
    if flow.repeated_by:
        raise MisuseError(
            f"{flow.repeated_by} cannot come after {what}: it would repeat requests and tools that have run. "
            "Put it before run_tools, or in the loop's each_step=[...]."
        )
