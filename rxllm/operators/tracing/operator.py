from typing import TYPE_CHECKING, Any

from rxllm.protocol.errors import MisuseError, missing_extra
from rxllm.protocol.events import Event
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider
else:  # the spec reader evaluates the annotations, and OpenTelemetry is imported only on first use
    MeterProvider = TracerProvider = Any


@in_specs("operator", "name", "content")
def trace(
    tracer_provider: TracerProvider | None = None,
    *,
    meter_provider: MeterProvider | None = None,
    name: str | None = None,
    content: bool = False,
) -> Operator[Event, Event]:
    """Records OpenTelemetry spans and metrics for the run, each request and each tool. Events pass unchanged.

    Args:
        tracer_provider: Where spans go. By default, the global provider.
        meter_provider: Where metrics go. By default, the global provider.
        name: The agent's name, for the run's span.
        content: Whether to record messages, arguments, results and the text of errors.

    Example:
        ```python
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        from rxllm import operators as ops, pipelines, sources

        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        await pipelines.loop(sources.fake("At noon."), "High tide?").pipe(ops.trace(provider))
        assert [span.name for span in exporter.get_finished_spans()] == ["chat scripted", "invoke_agent"]
        ```
    """
    try:
        from rxllm.operators.tracing.conventions import telemetry_for
        from rxllm.operators.tracing.spans import Tracing
    except ImportError as error:
        raise missing_extra("ops.trace", "otel") from error
    _require("tracer_provider", tracer_provider, "get_tracer")
    _require("meter_provider", meter_provider, "get_meter")
    if not isinstance(content, bool):  # "false" would record everything
        raise MisuseError(f"`content` is True or False, not {content!r}.")
    telemetry = telemetry_for(tracer_provider, meter_provider)
    return operator(lambda: Tracing(telemetry, name, content))


def _require(option: str, provider: Any, method: str) -> None:
    if provider is not None and not hasattr(provider, method):
        raise MisuseError(f"`{option}` takes an OpenTelemetry provider, not {provider!r}.")
