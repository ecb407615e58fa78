from collections.abc import Iterable

from msgspec.structs import replace

from rxllm.operators.misuse import several_streams_error
from rxllm.operators.request_options import reporting_options
from rxllm.operators.rewriting import Edit, NotOfAPart, Rewriting, Shown
from rxllm.parsing.call_tracker import made_up_id
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import ContentStart, Event, Nested, StepEnd, StepStart, ToolEvent
from rxllm.protocol.parts import TEXT_PARTS, Part, Text, TextKind, ToolCall, ToolSpec
from rxllm.runtime.flow import RequestOptions
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.text.argument_types import Schema
from rxllm.text.written_calls import CallReader
from rxllm.tools import ToolLike, as_tools, spec_of


@in_specs("operator", "tools")
def parse_tool_calls(tools: Iterable[ToolLike] | None = None) -> Operator[Event, Event]:
    """Turns the tool calls that a model wrote as text into real ones, for a server that does not do so.

    It reads the formats of Hermes, Qwen, `<invoke>`, DSML, harmony, Mistral and Llama, and bare JSON. Values
    take the types of the tool's schema. A call that is quoted as code, or names no declared tool, stays text.

    Args:
        tools: The tools that count. By default, those that were given to the request.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        def tide(port: str) -> str:
            return "Noon."

        model = sources.fake('<tool_call>{"name": "tide", "arguments": {"port": "Orla"}}</tool_call>')
        answer = sources.chat(model, "High tide?", tools=[tide])
        message = await answer.pipe(ops.parse_tool_calls(), sinks.final_message())
        assert (message.text, message.tool_calls[0].arguments) == ("", {"port": "Orla"})
        ```
    """
    given = None if tools is None else RequestOptions(as_tools(tools), None)
    return operator(lambda: _Parsing(given))


class _Parsing(Rewriting):
    def __init__(self, given: RequestOptions | None) -> None:
        super().__init__(given)
        self._options, self._takes_requests_tools = given, given is None
        self._start = StepStart()
        self._schemas: dict[str, Schema] = {}
        self._has_called = False

    def start(self) -> None:
        told = reporting_options(self.flow.downstream, self._note_options)
        self.connect(self.branch(told._replace(finds_calls=True)))

    def _note_options(self, options: RequestOptions) -> None:
        if self._takes_requests_tools:
            self._options = options

    def rewrite_nested(self, item: Nested) -> None:
        if not isinstance(item, ToolEvent):
            raise several_streams_error("parse_tool_calls")
        self.emit(item)  # a sub-agent has tools of its own

    def rewrite(self, event: NotOfAPart) -> Event:
        if type(event) is StepStart:
            self._start, self._has_called = event, False
            self._schemas = {tool.name: tool.parameters for tool in self._tools_on_offer(event)}
        elif type(event) is StepEnd and self._has_called and _stopped_normally(event):
            return replace(event, reason="tool-calls", message=replace(event.message, reason="tool-calls"))
        return event

    def _tools_on_offer(self, start: StepStart) -> Iterable[ToolSpec]:
        options = self._options
        if start.purpose != "answer" or (options and options.tool_choice == "none"):
            return ()
        tools = map(spec_of, options.tools if options else ())
        return start.input.tools(tools) if start.input else tools

    def edit(self, start: ContentStart) -> Edit:
        if start.content_type != "text":
            return Shown(self, start)
        if self._options is None:
            raise MisuseError("This source declares no tools, so name them: parse_tool_calls(tools=[...]).")
        if not self._schemas:
            return Shown(self, start)
        return _Parsed(self, self._schemas, allows_bare=self._options.output is None)

    def add_call(self, call: ToolCall) -> None:
        self._has_called = True
        seed = f"{len(self._start.input or ())}/{len(self.parts)}/{call.name}/{call.arguments_text}"
        call = replace(call, id=made_up_id(seed))
        shown = Shown(self, ContentStart(0, "tool-call", call.id, call.name))
        shown.show(call.arguments_text)
        shown.close_new(call)


def _stopped_normally(end: StepEnd) -> bool:
    return end.status == "completed" and end.reason == "stop"


class _Parsed(Edit):
    """Splits one text part into text, reasoning and calls. Drops white space that only surrounds a call."""

    def __init__(self, stage: _Parsing, schemas: dict[str, Schema], allows_bare: bool) -> None:
        self._stage = stage
        self._reader = CallReader(schemas, allows_bare, self._on_text, self._on_call)
        self._shown: Shown | None = None
        self._kind: TextKind = "text"
        self._space: list[str] = []  # it goes out with the next text
        self._follows_markup = self._has_text = False
        self._skips_space = False  # after markup, unless that would join two words

    def feed(self, delta: str) -> None:
        self._reader.feed(delta)

    def release(self) -> None:
        self._reader.flush()
        if not self._follows_markup:
            self._show("")

    def end(self, part: Part) -> None:
        assert isinstance(part, Text)
        self.release()
        if self._kind != "text":
            self._close()
        if shown := self._shown:
            shown.close_rest(part)

    def _on_text(self, kind: TextKind, text: str) -> None:
        if kind != self._kind:
            self._close()
            self._kind, self._space = kind, []
        if self._follows_markup and self._skips_space:
            text = text.lstrip()
        if words := text.rstrip():
            self._show(words)
        if space := text[len(words) :]:
            self._space.append(space)

    def _show(self, words: str) -> None:
        self._shown = self._shown or Shown(self._stage, ContentStart(0, self._kind))
        self._shown.show("".join(self._space) + words)
        self._space, self._follows_markup = [], False
        self._has_text = self._has_text or self._kind == "text"

    def _on_call(self, call: ToolCall) -> None:
        self._close()
        self._stage.add_call(call)

    def _close(self) -> None:
        if shown := self._shown:
            shown.close_new(TEXT_PARTS[self._kind](shown.text))
        self._shown, self._follows_markup = None, True
        if not self._has_text:
            self._space = []
        self._skips_space = bool(self._space) or not self._has_text
