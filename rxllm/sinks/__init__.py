"""Where streams end. A sink gives an observable of one value, to `await` or `.run()`."""

from rxllm.sinks.iterate import iterate
from rxllm.sinks.results import dispatch, final_message, result
from rxllm.sinks.terminal import terminal

__all__ = ["dispatch", "final_message", "iterate", "result", "terminal"]
