"""LLM streams as RxPY observables of typed events."""

from rxllm import operators, pipelines, sinks, sources, web
from rxllm.catalog.model import Credential, Model, Provider, Route, Rule
from rxllm.catalog.models import Models, default_models
from rxllm.operators.budget import Budget
from rxllm.operators.event_target import TextEventTarget
from rxllm.operators.rate_limit import RateLimit
from rxllm.pipelines.magic import load_ipython_extension as load_ipython_extension  # for %load_ext
from rxllm.pipelines.specs.location import SpecError
from rxllm.protocol.errors import ErrorInfo, MisuseError, ProtocolError, RxllmError, StreamError
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Event,
    Labelled,
    LoopEnd,
    Raw,
    ReasoningDelta,
    RefusalDelta,
    StepEnd,
    StepStart,
    TextDelta,
    Timings,
    ToolCallDelta,
    ToolEnd,
    ToolEvent,
    ToolProgress,
    ToolStart,
    ToolWaiting,
    UsageUpdate,
    UserInput,
    event_from_json,
    event_to_json,
)
from rxllm.protocol.limits import Limits, Timeouts
from rxllm.protocol.messages import Message
from rxllm.protocol.part_facts import Logprob, PartTiming
from rxllm.protocol.parts import (
    Citation,
    File,
    Image,
    Part,
    ProviderPart,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from rxllm.protocol.store import SessionBusyError, Store, StreamExistsError
from rxllm.protocol.tokens import estimate_tokens
from rxllm.protocol.transcript import Transcript, normalize
from rxllm.protocol.usage import Cost, Rates, Usage
from rxllm.render.progress import Progress
from rxllm.render.timeline import Timeline
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream, operator
from rxllm.stores.memory import MemoryStore
from rxllm.stores.redis import RedisStore
from rxllm.stores.session import Session
from rxllm.stores.sqlite import SqliteStore
from rxllm.tools.context import ToolContext
from rxllm.tools.output import OutputError
from rxllm.tools.results import Answer, Defer, Deny, Rewrite
from rxllm.tools.tool import Tool, tool
from rxllm.transport.mcp import mcp_tools

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "Budget",
    "Citation",
    "ContentEnd",
    "ContentStart",
    "Cost",
    "Credential",
    "Defer",
    "Deny",
    "ErrorInfo",
    "Event",
    "File",
    "Image",
    "Labelled",
    "Limits",
    "Logprob",
    "LoopEnd",
    "MemoryStore",
    "Message",
    "MisuseError",
    "Model",
    "Models",
    "OutputError",
    "Part",
    "PartTiming",
    "Progress",
    "ProtocolError",
    "Provider",
    "ProviderPart",
    "RateLimit",
    "Rates",
    "Raw",
    "Reasoning",
    "ReasoningDelta",
    "RedisStore",
    "Refusal",
    "RefusalDelta",
    "Rewrite",
    "Route",
    "Rule",
    "RxllmError",
    "Session",
    "SessionBusyError",
    "SpecError",
    "SqliteStore",
    "Stage",
    "StepEnd",
    "StepStart",
    "Store",
    "Stream",
    "StreamError",
    "StreamExistsError",
    "Text",
    "TextDelta",
    "TextEventTarget",
    "Timeline",
    "Timeouts",
    "Timings",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolContext",
    "ToolEnd",
    "ToolEvent",
    "ToolProgress",
    "ToolResult",
    "ToolSpec",
    "ToolStart",
    "ToolWaiting",
    "Transcript",
    "Usage",
    "UsageUpdate",
    "UserInput",
    "default_models",
    "estimate_tokens",
    "event_from_json",
    "event_to_json",
    "mcp_tools",
    "normalize",
    "operator",
    "operators",
    "pipelines",
    "sinks",
    "sources",
    "tool",
    "web",
]
