"""Ready compositions."""

from rxllm.operators.decoding import decode
from rxllm.pipelines.agent.compaction import Compaction
from rxllm.pipelines.agent.conditions import LoopState, cost_limit, step_limit, tool_called
from rxllm.pipelines.agent.loop import loop
from rxllm.pipelines.complete import complete

__all__ = ["Compaction", "LoopState", "complete", "cost_limit", "decode", "loop", "step_limit", "tool_called"]
