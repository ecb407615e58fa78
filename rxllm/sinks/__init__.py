"""Where streams end. A sink gives an observable of one value, to `await` or `.run()`."""

from rxllm.sinks.dispatch import dispatch
from rxllm.sinks.display import display, last_displayed
from rxllm.sinks.final_message import final_message
from rxllm.sinks.iterate import iterate
from rxllm.sinks.output import output
from rxllm.sinks.publish import Publication, publish
from rxllm.sinks.result import result
from rxllm.sinks.results import results
from rxllm.sinks.rows import rows
from rxllm.sinks.serve import serve
from rxllm.sinks.terminal import terminal
from rxllm.sinks.timeline import timeline
from rxllm.sinks.transcript import transcript

__all__ = [
    "Publication",
    "dispatch",
    "display",
    "final_message",
    "iterate",
    "last_displayed",
    "output",
    "publish",
    "result",
    "results",
    "rows",
    "serve",
    "terminal",
    "timeline",
    "transcript",
]
