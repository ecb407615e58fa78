"""Operators, to `pipe` between a source and a sink. Stock RxPY operators mix freely with them."""

from rxllm.operators.broadcast import broadcast
from rxllm.operators.budget import budget
from rxllm.operators.cancel import cancel_on
from rxllm.operators.check_protocol import check_protocol
from rxllm.operators.compaction import take_until_compaction
from rxllm.operators.continuing import continue_on_length
from rxllm.operators.cost import accumulate_cost
from rxllm.operators.decoding import assemble, parse_wire, sse_decode, track_tool_calls
from rxllm.operators.demux import PartStream, demux
from rxllm.operators.guard import guard
from rxllm.operators.listeners import with_event_target
from rxllm.operators.partial_json import JsonUpdate, partial_json
from rxllm.operators.rate_limit import rate_limit
from rxllm.operators.redact import redact
from rxllm.operators.repetition import stop_repetition
from rxllm.operators.retry import fallback, retry
from rxllm.operators.smoothing import coalesce, smooth
from rxllm.operators.snapshots import Snapshot, snapshots
from rxllm.operators.stop_at import stop_at
from rxllm.operators.stopping import Stopping
from rxllm.operators.text import text
from rxllm.operators.text_calls import parse_tool_calls
from rxllm.operators.think_tags import split_think_tags
from rxllm.operators.timeout import timeout
from rxllm.operators.tool_running.operator import run_tools
from rxllm.operators.tool_running.state import ToolRun
from rxllm.operators.tracing.operator import trace
from rxllm.operators.typed_output import elements, partial_output
from rxllm.parsing.json_patches import Patch
from rxllm.runtime.flow import Stop

__all__ = [
    "JsonUpdate",
    "PartStream",
    "Patch",
    "Snapshot",
    "Stop",
    "Stopping",
    "ToolRun",
    "accumulate_cost",
    "assemble",
    "broadcast",
    "budget",
    "cancel_on",
    "check_protocol",
    "coalesce",
    "continue_on_length",
    "demux",
    "elements",
    "fallback",
    "guard",
    "parse_tool_calls",
    "parse_wire",
    "partial_json",
    "partial_output",
    "rate_limit",
    "redact",
    "retry",
    "run_tools",
    "smooth",
    "snapshots",
    "split_think_tags",
    "sse_decode",
    "stop_at",
    "stop_repetition",
    "take_until_compaction",
    "text",
    "timeout",
    "trace",
    "track_tool_calls",
    "with_event_target",
]
