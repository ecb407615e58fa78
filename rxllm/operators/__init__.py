"""Operators, to `pipe` between a source and a sink. Stock RxPY operators mix freely with them."""

from rxllm.operators.broadcast import broadcast
from rxllm.operators.budget import budget
from rxllm.operators.cancel import cancel_on
from rxllm.operators.check_protocol import check_protocol
from rxllm.operators.compaction import take_until_compaction
from rxllm.operators.cost import accumulate_cost
from rxllm.operators.decoding import assemble, parse_wire, sse_decode, track_tool_calls
from rxllm.operators.demux import PartStream, demux
from rxllm.operators.listeners import with_event_target
from rxllm.operators.partial_json import partial_json
from rxllm.operators.retry import fallback, retry
from rxllm.operators.snapshots import Snapshot, snapshots
from rxllm.operators.timeout import timeout
from rxllm.operators.tool_running.operator import run_tools
from rxllm.operators.tool_running.runner import ToolRun

__all__ = [
    "PartStream",
    "Snapshot",
    "ToolRun",
    "accumulate_cost",
    "assemble",
    "broadcast",
    "budget",
    "cancel_on",
    "check_protocol",
    "demux",
    "fallback",
    "parse_wire",
    "partial_json",
    "retry",
    "run_tools",
    "snapshots",
    "sse_decode",
    "take_until_compaction",
    "timeout",
    "track_tool_calls",
    "with_event_target",
]
