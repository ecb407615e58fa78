from .dispatch import dispatch
from .display import display, last_displayed
from .final_message import final_message
from .iterate import iterate
from .output import output
from .publish import Publication, publish
from .result import result
from .results import results
from .rows import rows
from .serve import serve
from .terminal import terminal
from .timeline import timeline
from .transcript import transcript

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
