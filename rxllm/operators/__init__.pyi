from .broadcast import broadcast
from .budget import budget
from .cancel import cancel_on
from .check_protocol import check_protocol
from .compaction import take_until_compaction
from .continuing import continue_on_length
from .cost import accumulate_cost
from .decoding import assemble, parse_wire, sse_decode, track_tool_calls
from .demux import PartStream, demux
from .guard import guard
from .listeners import with_event_target
from .partial_json import JsonUpdate, Patch, partial_json
from .rate_limit import rate_limit
from .redact import redact
from .repetition import stop_repetition
from .retry import fallback, retry
from .smoothing import coalesce, smooth
from .snapshots import Snapshot, snapshots
from .stop_at import stop_at
from .stopping import Stop, Stopping
from .text import text
from .text_calls import parse_tool_calls
from .think_tags import split_think_tags
from .timeout import timeout
from .tool_running.operator import run_tools
from .tool_running.state import ToolRun
from .tracing.operator import trace
from .typed_output import elements, partial_output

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
