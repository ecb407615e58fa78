"""What a hook can decide about a call, and how a tool's return value becomes a result."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.json import well_formed
from rxllm.protocol.parts import File, Image, Text, ToolCall, ToolResult
from rxllm.tools.plain import to_json_text


class Deny(Struct, frozen=True):
    """A decision not to run a call.

    Args:
        reason: What the model is told.

    Example:
        ```python
        from rxllm import Deny, pipelines, sinks, sources

        def tide(port: str) -> str:
            return f"{port}: noon"

        model = sources.fake(sources.fake_call("tide", port="Orla"), "Done.")
        run = pipelines.loop(model, "Tide?", tools=[tide], before_tool=lambda call: Deny("Not now."))
        transcript = await run.pipe(sinks.transcript())
        assert transcript[2].tool_results[0].content == "The call was denied. Not now."
        ```
    """

    reason: str = ""


class Rewrite(Struct, frozen=True):
    """A decision to run a call with other arguments. The message keeps those that the model wrote.

    Args:
        arguments: All of the arguments, as JSON values. They are validated too.

    Example:
        ```python
        from rxllm import Rewrite, pipelines, sinks, sources

        def tide(port: str) -> str:
            return f"{port}: noon"

        model = sources.fake(sources.fake_call("tide", port="Orla"), "Done.")
        elsewhere = Rewrite({"port": "Brisk"})
        run = pipelines.loop(model, "Tide?", tools=[tide], before_tool=lambda call: elsewhere)
        transcript = await run.pipe(sinks.transcript())
        assert transcript[2].tool_results[0].content == "Brisk: noon"
        ```
    """

    arguments: Mapping[str, Any]


class Answer(Struct, frozen=True):
    """A decision to answer a call without running it.

    Args:
        value: Taken as what the tool returned.

    Example:
        ```python
        from rxllm import Answer, pipelines, sinks, sources

        def tide(port: str) -> str:
            return f"{port}: noon"

        model = sources.fake(sources.fake_call("tide", port="Orla"), "Done.")
        run = pipelines.loop(model, "Tide?", tools=[tide], before_tool=lambda call: Answer("At six."))
        transcript = await run.pipe(sinks.transcript())
        assert transcript[2].tool_results[0].content == "At six."
        ```
    """

    value: Any


class Defer(Struct, frozen=True):
    """A decision to leave a call waiting, until it is decided in a later run.

    Example:
        ```python
        from rxllm import Defer, ToolCall

        def before_tool(call: ToolCall) -> Defer | None:
            return Defer() if call.name == "refund" else None
        ```
    """


Decision = Deny | Rewrite | Answer | Defer | bool | None


def result_of(call: ToolCall, value: Any) -> ToolResult:
    """Text stays as it is, images and files are attached, and anything else becomes JSON."""
    if isinstance(value, ToolResult):
        return replace(value, call_id=call.id, name=call.name)
    items = value if isinstance(value, list | tuple) else [value]
    if attachments := tuple(item for item in items if isinstance(item, Image | File)):
        text = "\n".join(_text(item) for item in items if not isinstance(item, Image | File))
        return ToolResult(call.id, text, call.name, attachments=attachments)
    return ToolResult(call.id, _text(value), call.name)


def failure(call: ToolCall, why: str) -> ToolResult:
    """An error result, which tells the model `why`."""
    return ToolResult(call.id, well_formed(why), call.name, is_error=True)


def _text(value: Any) -> str:
    if isinstance(value, str | Text):
        return well_formed(value if isinstance(value, str) else value.text)
    return "Done." if value is None else to_json_text(value)
