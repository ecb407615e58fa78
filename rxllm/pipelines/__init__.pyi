from .agent.changes import StepChanges
from .agent.compaction import Compaction
from .agent.conditions import LoopState, cost_limit, step_limit, tool_called
from .agent.loop import loop
from .aio import aiostream_pipe, from_aiostream, to_aiostream
from .batch import BatchResults, batch
from .complete import complete
from .decode import decode
from .pipeline import Pipeline
from .specs.registry import register_listener, register_operator, register_sink, register_tool

__all__ = [
    "BatchResults",
    "Compaction",
    "LoopState",
    "Pipeline",
    "StepChanges",
    "aiostream_pipe",
    "batch",
    "complete",
    "cost_limit",
    "decode",
    "from_aiostream",
    "loop",
    "register_listener",
    "register_operator",
    "register_sink",
    "register_tool",
    "step_limit",
    "to_aiostream",
    "tool_called",
]
