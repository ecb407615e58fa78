"""`partial_output` and `elements`: a structured answer as typed values, while it streams."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args, overload

from rxllm.operators.misuse import require_sync, several_streams_error
from rxllm.operators.request_options import reporting_options
from rxllm.parsing.json_patches import Path
from rxllm.protocol.errors import TRUNCATED
from rxllm.protocol.events import Event, Labelled, StepEnd, StepStart, TextDelta
from rxllm.protocol.messages import Message
from rxllm.protocol.step_tracker import StepTracker
from rxllm.runtime.flow import RequestOptions
from rxllm.runtime.naming import in_specs
from rxllm.runtime.sink import message_of
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Operator, operator
from rxllm.tools.growing import GrowingValue
from rxllm.tools.output import OutputError, json_in, output_schema, read_output, typed
from rxllm.tools.unfinished import plain_type

T = TypeVar("T")
Schema = Mapping[str, Any]

# Each partial value is a copy. At most this many items are copied for each character that arrives, so a large
# value is given less often, and the total time stays linear.
_COPIES_A_CHARACTER = 64


@overload
def partial_output(kind: type[T]) -> Operator[Event, T]: ...
@overload
def partial_output(kind: Schema) -> Operator[Event, Any]: ...
@overload
def partial_output(kind: type[T] | Schema, *, on_value: Callable[[T], object]) -> Operator[Event, Event]: ...
@in_specs("operator", "kind")
def partial_output(kind: Any, *, on_value: Callable[[Any], object] | None = None) -> Operator[Event, Any]:
    """Gives the answer so far as a value of a type, each time that it grows.

    A field that has yet to arrive has its default, or else is `None`. Only the last value is validated.

    Args:
        kind: A type or a JSON Schema, as for `output=`.
        on_value: Gets the values, and the events pass on. Nothing is then raised.

    Raises:
        StreamError: The step failed.
        OutputError: The whole answer does not fit.

    Example:
        ```python
        from rxllm import operators as ops, sources

        answer = sources.chat(sources.fake('["High tide", "Low tide"]'), "Name the tides.", output=list[str])
        async for tides in answer.pipe(ops.partial_output(list[str])):
            print(tides)
        ```
    """
    _check(kind, on_value)
    return operator(lambda: _PartialOutput(kind, on_value))


@overload
def elements(kind: type[list[T]]) -> Operator[Event, T]: ...
@overload
def elements(kind: type[T]) -> Operator[Event, T]: ...
@overload
def elements(kind: Schema) -> Operator[Event, Any]: ...
@overload
def elements(kind: Any, *, on_value: Callable[[Any], object]) -> Operator[Event, Event]: ...
@in_specs("operator", "kind")
def elements(kind: Any, *, on_value: Callable[[Any], object] | None = None) -> Operator[Event, Any]:
    """Gives each item of a list as soon as it is whole, validated.

    The list is the answer, or a field of it. After a retry, items that were given already are not repeated.

    Args:
        kind: The type or JSON Schema of the list, or of one item.
        on_value: Gets the items, and the events pass on.

    Raises:
        StreamError: The step failed.
        OutputError: An item does not fit, the list is cut short, or a retry changed items that were given.

    Example:
        ```python
        from rxllm import operators as ops, sources

        answer = sources.chat(sources.fake("[4.2, 3.9]"), "The next two heights?", output=list[float])
        assert [height async for height in answer.pipe(ops.elements(list[float]))] == [4.2, 3.9]
        ```
    """
    _check(kind, on_value)
    return operator(lambda: _Elements(_item_of(kind), on_value))


def _check(kind: Any, on_value: object) -> None:
    output_schema(kind)
    require_sync("Leave it out, and read the values with `async for`.", on_value=on_value)


def _item_of(kind: Any) -> Any:
    schema = output_schema(kind)[1]
    if schema.get("type") != "array":
        return kind
    if isinstance(kind, Mapping):
        return schema.get("items", {}) | {
            key: schema[key] for key in ("$defs", "definitions") if key in schema
        }
    return next(iter(get_args(plain_type(kind))), {})


def _outline(schema: Any) -> object:
    """A schema's type and property names. Its other details differ when it is nested in another schema."""
    return (schema.get("type"), set(schema.get("properties", ()))) if isinstance(schema, dict) else None


class _Reading(Stage[Event, Any]):
    """Reads the text of each answer step from its beginning."""

    def __init__(self, kind: Any, on_value: Callable[[Any], object] | None) -> None:
        self._kind, self._on_value = kind, on_value
        self._tracker = StepTracker()
        self._value: GrowingValue | None = None

    def new_value(self) -> GrowingValue:
        raise NotImplementedError

    def read(self, value: GrowingValue, text: str) -> None:
        value.feed(text)

    def conclude(self, message: Message) -> None:
        raise NotImplementedError

    def give(self, value: Any) -> None:
        (self._on_value or self.emit)(value)

    def on_next(self, event: Event) -> None:
        if isinstance(event, Labelled):
            raise several_streams_error("An operator for typed values")
        if self._on_value:
            self.emit(event)
        if type(event) is TextDelta and self._value:
            self.read(self._value, event.delta)
        elif type(event) is StepStart:
            self._value = self.new_value() if event.purpose == "answer" else None
        self._tracker.feed(event)

    def on_completed(self) -> None:
        self.guarded(lambda: self._finish(self._tracker.finish(error=TRUNCATED)))
        self.complete()

    def _finish(self, end: StepEnd) -> None:
        # With `on_value`, the events report a failure. A step that calls tools is not the answer yet.
        if not self._on_value or (end.status == "completed" and not end.message.tool_calls):
            self.conclude(message_of(end))


class _PartialOutput(_Reading):
    def new_value(self) -> GrowingValue:
        self._unshown = 0  # characters
        self._changed = False
        return GrowingValue(Any if isinstance(self._kind, Mapping) else self._kind)

    def read(self, value: GrowingValue, text: str) -> None:
        self._changed = value.feed(text) or self._changed
        self._unshown += len(text)
        if not (self._changed and value.open):
            return
        if self._unshown * _COPIES_A_CHARACTER >= value.copying_cost:
            self._unshown, self._changed = 0, False
            if (so_far := value.so_far()) is not None:
                self.give(so_far)

    def conclude(self, message: Message) -> None:
        try:
            whole = read_output(message, self._kind)
        except OutputError:
            if not self._on_value:
                raise
        else:
            self.give(whole)


class _Elements(_Reading):
    def start(self) -> None:
        self._given: list[Any] = []  # as JSON
        self._field: str | None = None  # that holds the list, if the request's `output=` shows it
        self.connect(self.branch(reporting_options(self.flow.downstream, self._find_field)))

    def _find_field(self, options: RequestOptions) -> None:
        if options.output is not None:
            item = _outline(output_schema(self._kind)[1])
            fields = output_schema(options.output)[1].get("properties", {})
            holding = (
                name
                for name, field in fields.items()
                if isinstance(field, dict) and _outline(field.get("items")) == item
            )
            self._field = next(holding, None)

    def new_value(self) -> GrowingValue:
        self._list_path: Path | None = None
        self._is_sound = True  # the step may yet be retried, so a bad item is reported only at the end
        value = GrowingValue()
        value.on_begin, value.on_end = lambda node: self._began(node.path, node.content), self._ended
        return value

    def _began(self, path: Path, content: Any) -> None:
        may_be_the_list = not path or (len(path) == 1 and self._field in (None, path[0]))
        if self._list_path is None and may_be_the_list and isinstance(content, list):
            self._list_path = path

    def _ended(self, path: Path, item: Any) -> None:
        if self._is_sound and path and path[:-1] == self._list_path and isinstance(path[-1], int):
            try:
                self._take(path[-1], item, Message("assistant"))
            except OutputError:
                self._is_sound = False

    def conclude(self, message: Message) -> None:
        items = json_in(message)
        if isinstance(items, dict):
            lists = (
                each for name, each in items.items() if self._field in (None, name) and isinstance(each, list)
            )
            items = next(lists, None)
        if not isinstance(items, list):
            raise OutputError("The answer holds no list.", message)
        if len(items) < len(self._given):
            raise OutputError("A later attempt left out items that had already been given.", message)
        for position, item in enumerate(items):
            self._take(position, item, message)

    def _take(self, position: int, item: Any, message: Message) -> None:
        if position < len(self._given):
            if item != self._given[position]:
                raise OutputError(
                    f"A later attempt changed item {position}, which had already been given.", message
                )
            return
        try:
            value = typed(item, self._kind, message)
        except OutputError as error:
            raise OutputError(f"Item {position}: {error.args[0]}", message) from None
        self._given.append(item)
        self.give(value)
