"""Where streams end. A sink gives an observable of one value, to `await` or `.run()`."""

from rxllm.sinks.iterate import iterate
from rxllm.sinks.output import output
from rxllm.sinks.results import dispatch, final_message, result, results
from rxllm.sinks.terminal import terminal
from rxllm.sinks.transcript import transcript

__all__ = ["dispatch", "final_message", "iterate", "output", "result", "results", "terminal", "transcript"]
