"""Makes a notebook's Stop button act at once, and end the cell in one line that says what was kept.

Outside a Jupyter kernel, nothing here does anything.
"""

import asyncio
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from rxllm.protocol.errors import StreamError
from rxllm.protocol.events import Event, LoopEnd
from rxllm.protocol.run_state import RunState
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.flow import Flow
from rxllm.runtime.subscriber import Subscriber

Ending = TypeVar("Ending", bound=BaseException)
OnEvent = Callable[[Event], None]

_WAKE_SECONDS = 0.1
_runs: WeakKeyDictionary[Flow, dict[str | None, RunState]] = WeakKeyDictionary()


def notebook_shell() -> Any:
    """The IPython shell, or `None` if it has no kernel: in a terminal it shows no HTML."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def stay_interruptible(subscriber: Subscriber[Any]) -> None:
    """Wakes the running loop now and then, because ipykernel acts on Stop only when something wakes it."""
    if not subscriber.ended and not subscriber.flow.interrupt and notebook_shell():
        asyncio.get_running_loop().call_later(_WAKE_SECONDS, stay_interruptible, subscriber)


def keeping_transcript(flow: Flow, on_event: OnEvent | None, label: str | None = None) -> OnEvent | None:
    """Wraps a sink's `on_event`, so that the whole conversation can be had if the cell is stopped."""
    if notebook_shell() is None:
        return on_event
    run = _runs.setdefault(flow, {})[label] = RunState()

    def keep(event: Event) -> None:
        run.feed(event)
        if on_event:
            on_event(event)

    return keep


def in_one_line(ending: Ending, flow: Flow) -> Ending:
    """Has a stop or a failed step shown with no traceback, if it ends a cell. Bugs keep theirs."""
    if isinstance(ending, StreamError | KeyboardInterrupt | asyncio.CancelledError) and notebook_shell():
        vars(ending)["_render_traceback_"] = partial(_explain, ending, _runs.get(flow, {}))
    return ending


def _explain(ending: BaseException, runs: dict[str | None, RunState]) -> list[str]:
    """IPython calls this as the cell ends. The cell's assignment never happened, so it sets variables."""
    del vars(ending)["_render_traceback_"]  # so that %tb gives the traceback
    value = getattr(ending, "partial", None)
    transcript = _transcript(value, runs)
    notebook_shell().push({"rxllm_partial": value, "rxllm_transcript": transcript})
    if isinstance(ending, StreamError):
        line = f"StreamError: {' '.join(str(ending).split())}"
        line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
        has_answers = isinstance(transcript, Transcript) and any(
            each.role == "assistant" for each in transcript
        )
        return [line + " (The conversation so far is in rxllm_transcript.)" * has_answers]
    if transcript:
        return ["Stopped. The whole conversation is in the variable rxllm_transcript."]
    return ["Stopped." if value is None else "Stopped. What had arrived is in the variable rxllm_partial."]


def _transcript(value: object, runs: dict[str | None, RunState]) -> object:
    if None in runs:
        return runs[None].transcript
    if isinstance(value, LoopEnd | Transcript):
        return value.transcript if isinstance(value, LoopEnd) else value
    return {label: run.transcript for label, run in runs.items()} or None
