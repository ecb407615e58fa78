"""What spans and metrics are called. The GenAI names still change, so they come from the installed package.

Attributes that begin with `rxllm.` are our own, for facts that the conventions have no name for.
"""

from functools import lru_cache
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as names
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics as metric_names
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE

from rxllm.catalog.pricing import model_id
from rxllm.protocol.events import LoopEnd, StepEnd, StepStart
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Reasoning, ToolCall, ToolResult
from rxllm.protocol.usage import Cost, Usage

Attributes = dict[str, Any]

TOOL_ARGUMENTS, TOOL_RESULT = names.GEN_AI_TOOL_CALL_ARGUMENTS, names.GEN_AI_TOOL_CALL_RESULT

_CHAT = names.GenAiOperationNameValues.CHAT.value
_AGENT = names.GenAiOperationNameValues.INVOKE_AGENT.value
_TOOL = names.GenAiOperationNameValues.EXECUTE_TOOL.value
_INPUT, _OUTPUT = names.GenAiTokenTypeValues.INPUT.value, names.GenAiTokenTypeValues.OUTPUT.value
# The providers that the conventions spell in another way.
_PROVIDERS = {
    "azure": names.GenAiProviderNameValues.AZURE_AI_OPENAI.value,
    "bedrock": names.GenAiProviderNameValues.AWS_BEDROCK.value,
    "bedrock-mantle": names.GenAiProviderNameValues.AWS_BEDROCK.value,
    "gemini": names.GenAiProviderNameValues.GCP_GEMINI.value,
    "google": names.GenAiProviderNameValues.GCP_GEMINI.value,
    "mistral": names.GenAiProviderNameValues.MISTRAL_AI.value,
    "vertex": names.GenAiProviderNameValues.GCP_VERTEX_AI.value,
    "xai": names.GenAiProviderNameValues.X_AI.value,
}
_FINISH_REASONS = {"tool-calls": "tool_call", "content-filter": "content_filter", "failed": "error"}
# The buckets that the conventions advise. The SDK's default ones are meant for milliseconds.
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]


class Telemetry:
    """A tracer, and the histograms."""

    def __init__(
        self, tracer_provider: trace.TracerProvider | None, meter_provider: metrics.MeterProvider | None
    ) -> None:
        self.tracer_provider = tracer_provider
        self.tracer = trace.get_tracer("rxllm", tracer_provider=tracer_provider)
        meter = metrics.get_meter("rxllm", meter_provider=meter_provider)
        self._duration, self._first_chunk, self._tokens = (
            meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)
            for name, unit, buckets in [
                (metric_names.GEN_AI_CLIENT_OPERATION_DURATION, "s", _SECONDS),
                (metric_names.GEN_AI_CLIENT_OPERATION_TIME_TO_FIRST_CHUNK, "s", _SECONDS),
                (metric_names.GEN_AI_CLIENT_TOKEN_USAGE, "{token}", _TOKENS),
            ]
        )

    def record_duration(self, seconds: float, labels: Attributes, error_type: str | None) -> None:
        self._duration.record(seconds, labels | {ERROR_TYPE: error_type} if error_type else labels)

    def record_response(self, end: StepEnd, labels: Attributes) -> None:
        if end.timings and end.timings.time_to_first_output is not None:
            self._first_chunk.record(end.timings.time_to_first_output, labels)
        usage = end.usage or Usage()
        for kind, count in ((_INPUT, usage.input_tokens), (_OUTPUT, usage.output_tokens)):
            if count is not None and not usage.estimated:  # the conventions want only counted tokens
                self._tokens.record(count, labels | {names.GEN_AI_TOKEN_TYPE: kind})


# A server calls `ops.trace()` for every request, and the global provider keeps each meter that it hands out.
telemetry_for = lru_cache(maxsize=16)(Telemetry)


def mark_failed(span: trace.Span, error_type: str, description: str | None) -> None:
    span.set_attribute(ERROR_TYPE, error_type)
    span.set_status(trace.StatusCode.ERROR, description)


def span_name(labels: Attributes) -> str:
    subjects = (names.GEN_AI_REQUEST_MODEL, names.GEN_AI_TOOL_NAME, names.GEN_AI_AGENT_NAME)
    return " ".join(labels[key] for key in (names.GEN_AI_OPERATION_NAME, *subjects) if key in labels)


# Labels have few possible values, so they go on metrics as well as on spans.


def run_labels(name: str | None) -> Attributes:
    return _known({names.GEN_AI_OPERATION_NAME: _AGENT, names.GEN_AI_AGENT_NAME: name})


def tool_labels(name: str) -> Attributes:
    return {names.GEN_AI_OPERATION_NAME: _TOOL, names.GEN_AI_TOOL_NAME: name}


def request_labels(start: StepStart, end: StepEnd) -> Attributes:
    return _known(
        {
            names.GEN_AI_OPERATION_NAME: _CHAT,
            names.GEN_AI_PROVIDER_NAME: _PROVIDERS.get(start.provider or "", start.provider),
            names.GEN_AI_REQUEST_MODEL: model_id(start),
            names.GEN_AI_RESPONSE_MODEL: end.message.response_model,
        }
    )


# Attributes go on spans only.


def run_attributes(end: LoopEnd) -> Attributes:
    """No tokens: a backend that adds up a trace would count each of them twice."""
    return _known({"rxllm.reason": end.reason, **_cost("rxllm.total_cost", end.total_cost)})


def tool_attributes(call_id: str) -> Attributes:
    return {names.GEN_AI_TOOL_CALL_ID: call_id, names.GEN_AI_TOOL_TYPE: "function"}


def request_attributes(start: StepStart, end: StepEnd) -> Attributes:
    usage = end.usage or Usage()
    return _known(
        {
            names.GEN_AI_REQUEST_MAX_TOKENS: start.max_tokens,
            names.GEN_AI_RESPONSE_ID: end.message.response_id,
            names.GEN_AI_RESPONSE_FINISH_REASONS: (_finish_reason(end),),
            names.GEN_AI_RESPONSE_TIME_TO_FIRST_CHUNK: end.timings and end.timings.time_to_first_output,
            names.GEN_AI_USAGE_INPUT_TOKENS: usage.input_tokens,
            names.GEN_AI_USAGE_OUTPUT_TOKENS: usage.output_tokens,
            names.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: usage.cache_read_tokens,
            names.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS: usage.cache_write_tokens,
            names.GEN_AI_USAGE_REASONING_OUTPUT_TOKENS: usage.reasoning_tokens,
            "rxllm.usage.estimated": usage.estimated or None,
            "rxllm.retrying": end.retrying or None,
            "rxllm.cached": start.cached or None,
            "rxllm.compaction": end.purpose == "compaction" or None,
            **_cost("rxllm.cost", end.cost),
        }
    )


def request_content(start: StepStart, end: StepEnd) -> Attributes:
    answer = _message(end.message) | {"finish_reason": _finish_reason(end)}
    return {
        names.GEN_AI_INPUT_MESSAGES: dumps([_message(each) for each in start.input or ()]).decode(),
        names.GEN_AI_OUTPUT_MESSAGES: dumps([answer]).decode(),
    }


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _cost(name: str, cost: Cost | None) -> Attributes:
    return {name: float(cost.total), f"{name}.estimated": cost.estimated or None} if cost else {}


def _finish_reason(end: StepEnd) -> str:
    reason = end.reason or end.status
    return _FINISH_REASONS.get(reason, reason)


def _message(message: Message) -> Attributes:
    return {"role": message.role, "parts": [_part(part) for part in message.content]}


def _part(part: Part) -> Attributes:
    match part:
        case ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.content}
        case Image() | File():  # the bytes may be megabytes, and a URL may be signed
            return {"type": part.type, "mime_type": part.media_type}
        case ProviderPart():
            return {"type": part.kind}
    return {"type": "reasoning" if isinstance(part, Reasoning) else "text", "content": part.text}
