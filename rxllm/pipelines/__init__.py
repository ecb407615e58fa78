"""Ready compositions."""

from rxllm.operators.decoding import decode
from rxllm.pipelines.agent.changes import StepChanges
from rxllm.pipelines.agent.compaction import Compaction
from rxllm.pipelines.agent.conditions import LoopState, cost_limit, step_limit, tool_called
from rxllm.pipelines.agent.loop import loop
from rxllm.pipelines.aio import aiostream_pipe, from_aiostream, to_aiostream
from rxllm.pipelines.batch import batch
from rxllm.pipelines.complete import complete
from rxllm.pipelines.pipeline import Pipeline
from rxllm.pipelines.specs.registry import register_listener, register_operator, register_sink, register_tool
from rxllm.render.batch_results import BatchResults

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
