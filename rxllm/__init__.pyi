from . import operators, pipelines, sinks, sources, web
from .catalog.model import Credential, Model, Provider, Route, Rule
from .catalog.models import Models, default_models
from .operators.budget import Budget
from .operators.event_target import TextEventTarget
from .operators.rate_limit import RateLimit
from .pipelines.magic import load_ipython_extension as load_ipython_extension  # for %load_ext
from .pipelines.specs.location import SpecError
from .protocol.errors import ErrorInfo, MisuseError, ProtocolError, RxllmError, StreamError
from .protocol.events import (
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
from .protocol.limits import Limits, Timeouts
from .protocol.messages import Message
from .protocol.part_facts import Logprob, PartTiming
from .protocol.parts import (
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
from .protocol.store import SessionBusyError, Store, StreamExistsError
from .protocol.tokens import estimate_tokens
from .protocol.transcript import Transcript, normalize
from .protocol.usage import Cost, Rates, Usage
from .render.progress import Progress
from .render.timeline import Timeline
from .runtime.stage import Stage
from .runtime.stream import Stream, operator
from .stores.memory import MemoryStore
from .stores.redis import RedisStore
from .stores.session import Session
from .stores.sqlite import SqliteStore
from .tools.context import ToolContext
from .tools.output import OutputError
from .tools.results import Answer, Defer, Deny, Rewrite
from .tools.tool import Tool, tool
from .transport.mcp import mcp_tools

__version__: str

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
