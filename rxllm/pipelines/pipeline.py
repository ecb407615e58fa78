"""`Pipeline`: a chain of operators as a value, which can be run, composed, drawn, loaded and dumped."""

from collections.abc import Callable, Generator, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

from reactivex import Observable

from rxllm.pipelines.specs import diagram, text
from rxllm.pipelines.specs.calls import Invocation, chosen_input, item_types, made, prompted, within
from rxllm.pipelines.specs.entries import check_fit
from rxllm.pipelines.specs.location import SpecError, SpecLocation
from rxllm.pipelines.specs.placeholders import Filler
from rxllm.pipelines.specs.reader import read_spec
from rxllm.pipelines.specs.registry import entry_of
from rxllm.pipelines.specs.writer import is_sink, name_of, write_entry, write_spec
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.transcript import Input, normalize
from rxllm.runtime.naming import origin, unnamed
from rxllm.runtime.stream import Stream, as_stream

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out")
T = TypeVar("T")
R = TypeVar("R")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")

_Op = Callable[[Observable[T]], Observable[R]]
Source = Observable[Any] | Callable[[Input], Observable[Any]]

_PARSERS = {".yaml": text.parse_yaml, ".yml": text.parse_yaml, ".toml": text.parse_toml}


class Pipeline(Generic[In, Out]):
    """Operators, and perhaps a sink, to use inside `pipe`. It is immutable, and `first | second` joins two.

    Args:
        *operators: Ours, RxPY's, or other pipelines.
        source: With one, the pipeline runs by itself. It is an observable, or a function from the input to
            one, such as `partial(sources.chat, model)`.

    Example:
        ```python
        from rxllm import operators as ops
        from rxllm import sinks, sources
        from rxllm.pipelines import Pipeline

        answering = Pipeline(ops.retry(3), sinks.final_message())
        message = await sources.chat(sources.fake("Hi."), "Hello.").pipe(answering)
        ```
    """

    @overload
    def __init__(self: "Pipeline[T, R]", a: _Op[T, R], /, *, source: Source | None = None) -> None: ...
    @overload
    def __init__(
        self: "Pipeline[T, R]", a: _Op[T, A], b: _Op[A, R], /, *, source: Source | None = None
    ) -> None: ...
    @overload
    def __init__(
        self: "Pipeline[T, R]", a: _Op[T, A], b: _Op[A, B], c: _Op[B, R], /, *, source: Source | None = None
    ) -> None: ...
    @overload
    def __init__(
        self: "Pipeline[T, R]",
        a: _Op[T, A],
        b: _Op[A, B],
        c: _Op[B, C],
        d: _Op[C, R],
        /,
        *,
        source: Source | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Pipeline[T, R]",
        a: _Op[T, A],
        b: _Op[A, B],
        c: _Op[B, C],
        d: _Op[C, D],
        e: _Op[D, R],
        /,
        *,
        source: Source | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Pipeline[T, R]",
        a: _Op[T, A],
        b: _Op[A, B],
        c: _Op[B, C],
        d: _Op[C, D],
        e: _Op[D, E],
        f: _Op[E, R],
        /,
        *,
        source: Source | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Pipeline[Any, Any]", *operators: _Op[Any, Any], source: Source | None = None
    ) -> None: ...
    def __init__(self, *operators: Any, source: Any = None) -> None:
        if not (source is None or callable(source) or isinstance(source, Observable | Invocation)):
            raise MisuseError("`source` is a stream, or a function such as partial(sources.chat, model).")
        if callable(source) and (call := Invocation.of(source)) and entry_of(call.function):
            source = call
        parts: list[Any] = []
        for part in operators:
            if isinstance(part, Pipeline) and not origin(part):  # a registered one keeps its name
                if part._source is not None:
                    if parts or source is not None:
                        raise MisuseError("A pipeline that has a source can only come first.")
                    source = part._source
                parts += part._operators
            else:
                parts.append(_checked(part))
        self._source: Any = source
        self._operators: tuple[Any, ...] = tuple(parts)

    @staticmethod
    def from_dict(spec: Mapping[str, Any]) -> "Pipeline[Any, Any]":
        """Loads a spec. A mistake in it raises `SpecError`.

        Args:
            spec: A mapping of `source`, `operators` and `sink`. docs/pipelines.md gives the format.

        Example:
            ```python
            from rxllm.pipelines import Pipeline

            steady = Pipeline.from_dict({"operators": [{"retry": 3}]})
            ```
        """
        return loaded(spec, SpecLocation())

    @staticmethod
    def from_yaml(spec: str) -> "Pipeline[Any, Any]":
        """Loads a spec from YAML.

        Args:
            spec: The text.

        Example:
            ```python
            from rxllm.pipelines import Pipeline

            steady = Pipeline.from_yaml("operators: [{retry: 3}]")
            ```
        """
        return loaded(*text.parse_yaml(spec, SpecLocation()))

    @staticmethod
    def from_toml(spec: str) -> "Pipeline[Any, Any]":
        """Loads a spec from TOML.

        Args:
            spec: The text.

        Example:
            ```python
            from rxllm.pipelines import Pipeline

            steady = Pipeline.from_toml("operators = [{retry = 3}]")
            ```
        """
        return loaded(*text.parse_toml(spec, SpecLocation()))

    @staticmethod
    def from_file(path: str | PathLike[str]) -> "Pipeline[Any, Any]":
        """Loads a spec from a file. Paths in it are relative to its folder.

        Args:
            path: A .yaml, .yml or .toml file.

        Example:
            ```python
            from rxllm.pipelines import Pipeline

            with open("steady.yaml", "w") as file:
                file.write("operators: [{retry: 3}]")
            steady = Pipeline.from_file("steady.yaml")
            ```
        """
        path = Path(path)
        location = SpecLocation(str(path), path.absolute().parent)
        if (parse := _PARSERS.get(path.suffix.lower())) is None:
            raise location.error(f"The name of a spec file ends in {', '.join(_PARSERS)}.")
        try:
            with path.open(encoding="utf-8-sig") as file:
                spec = file.read(text.MAX_SIZE + 1)
        except UnicodeError:
            raise location.error("This file is not UTF-8. Save it as UTF-8.") from None
        return loaded(*parse(spec, location))

    def to_dict(self) -> dict[str, Any]:
        """A spec that loads to an equal pipeline.

        Raises:
            SpecError: The pipeline holds a callback, a key, or anything else that a spec cannot.

        Example:
            ```python
            from rxllm import operators as ops
            from rxllm.pipelines import Pipeline

            assert Pipeline(ops.retry(3)).to_dict()["operators"] == [{"retry": {"max_retries": 3}}]
            ```
        """
        spec = write_spec(self._source, self._operators)
        read_spec(spec, SpecLocation(tries_calls=False))
        return spec

    def to_yaml(self) -> str:
        """The spec of `to_dict`, as YAML text."""
        return text.write_yaml(self.to_dict())

    def to_toml(self) -> str:
        """The spec of `to_dict`, as TOML text."""
        return text.write_toml(self.to_dict())

    @property
    def has_source(self) -> bool:
        """Whether it can run by itself."""
        return self._source is not None

    @property
    def needs_input(self) -> bool:
        """Whether it must be given an input to run."""
        inputs = _inputs(self._source)
        return callable(self._source) or (bool(inputs) and all(input is None for input in inputs))

    @property
    def sink_name(self) -> str | None:
        """The name of its sink, if it has one."""
        return next((name_of(part) for part in self._operators if is_sink(part)), None)

    def with_default_sink(self, sink: Callable[[], _Op[Any, Any]]) -> "Pipeline[In, Any]":
        """This pipeline if it has a sink, or else one that ends in `sink()`.

        Args:
            sink: A function that makes a sink, such as `sinks.result`, not yet called.

        Example:
            ```python
            from rxllm import sinks
            from rxllm.pipelines import Pipeline

            pipeline = Pipeline.from_dict({"operators": ["retry"]}).with_default_sink(sinks.result)
            assert pipeline.sink_name == "result"
            ```
        """
        if self.sink_name:
            return self
        ending: Any = Invocation(unnamed(sink), {})
        if last := Invocation.of((self._source, *self._operators)[-1]):
            check_fit(last, item_types(ending.function)[0], ending.name, SpecLocation() / "sink")
        return Pipeline(self, ending)

    def stream(self, /, input: Input | None = None, **values: object) -> Stream[Out]:
        """The source piped through the rest, to await, iterate or pipe further.

        Args:
            input: Replaces the input of the source, and that of its fallbacks.
            **values: Fill each `{name}` in an `input` or `system`, as text. With none, braces are plain text.

        Example:
            ```python
            from rxllm.pipelines import Pipeline

            chat = {"model": {"fake": "Yes."}, "input": "Is it raining in {city}?"}
            pipeline = Pipeline.from_dict({"source": {"chat": chat}, "sink": "final_message"})
            message = await pipeline.stream(city="Oslo")
            ```
        """
        source = self._source
        if source is None:
            raise MisuseError("This pipeline has no source. Give it one, or use it as source.pipe(pipeline).")
        inputs = _inputs(source)
        if input is not None and any(isinstance(own, str) and "{input}" in own for own in inputs):
            raise MisuseError("An input replaces the pipeline's own, and does not fill {input}. Rename that.")
        if values:
            filler = Filler(values, from_notebook=False, replaces_input=input is not None)
            source, *operators = filler.filled(parts_of(self))
            return Pipeline(*operators, source=source).stream(input)
        if not isinstance(input, str | None):
            input = normalize(input)  # several sources may read it, and an iterator can be read but once
        if input is not None and any(isinstance(each, Stream) for each in within([source, self._operators])):
            raise MisuseError(
                "A stream in this pipeline is already bound to its input, as after .pipe(...). "
                "Make the source a function of the input."
            )
        if callable(source):
            return self._applied(source(chosen_input(input)), input)
        if input is not None and not inputs:
            raise MisuseError(f"This pipeline's source, {name_of(source)}, takes no input.")
        return self._applied(made(source, input, _first(inputs)), input, _first(inputs))

    def run(self, /, input: Input | None = None, **values: object) -> Out:
        """Blocks until the last value. `await pipeline` and `await pipeline.stream(...)` do not block.

        Args:
            input: Replaces the input of the source, and that of its fallbacks.
            **values: Fill each `{name}` in an `input` or `system`, as text. With none, braces are plain text.

        Example:
            ```python
            from rxllm.pipelines import Pipeline

            chat = {"model": {"fake": "Yes."}, "input": "Is it raining in {city}?"}
            pipeline = Pipeline.from_dict({"source": {"chat": chat}, "sink": "final_message"})
            assert pipeline.run(city="Oslo").text == "Yes."
            ```
        """
        return self.stream(input, **values).run()

    def __await__(self) -> Generator[Any, None, Out]:
        return self.stream().__await__()

    def __call__(self, source: Observable[In]) -> Stream[Out]:
        if not isinstance(source, Observable):
            raise MisuseError(
                "A pipeline is applied to a stream. For an input, use .run(input) or .stream(input)."
            )
        if self._source is not None:
            raise MisuseError("This pipeline has a source of its own. Await it, or run() it.")
        return self._applied(source, None, _first(_inputs(source)))

    def _applied(self, source: Observable[Any], input: Input | None, own: Input | None = None) -> Stream[Out]:
        for part in self._operators:
            source = made(part, input, own)(source)
        return as_stream(source)

    def __or__(self, other: _Op[Out, R]) -> "Pipeline[In, R]":
        return Pipeline(self, other)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Pipeline) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.has_source, len(self._operators)))

    def _identity(self) -> list[object]:
        return [_comparable(part) for part in (self._source, *self._operators)]

    def __repr__(self) -> str:
        return f"<Pipeline {' | '.join(map(str, self._boxes())) or 'with no operators'}>"

    def __str__(self) -> str:
        """The diagram as plain text."""
        return diagram.as_text(self._boxes())

    def _repr_html_(self) -> str:
        return diagram.as_html(self._boxes())

    def _boxes(self) -> list[diagram.Box]:
        return diagram.boxes(self._source, self._operators)


def loaded(spec: object, location: SpecLocation) -> Pipeline[Any, Any]:
    """The pipeline that the data of a spec describes."""
    calls: tuple[Any, list[Any]] = read_spec(spec, location)  # each is made anew for each run
    source, operators = calls
    return Pipeline(*operators, source=source)


def parts_of(pipeline: Pipeline[Any, Any]) -> list[Any]:
    """The source, or `None`, and then the operators."""
    return [pipeline._source, *pipeline._operators]


def _inputs(source: object) -> list[Input | None]:
    return [call.options.get("input") for call in prompted(source)]


def _first(inputs: list[Input | None]) -> Input | None:
    """An iterator does not count: its source has used it up."""
    return next((input for input in inputs if not isinstance(input, Iterator | None)), None)


def _checked(part: object) -> object:
    if isinstance(part, Observable):
        raise MisuseError("Give a pipeline its source by name: Pipeline(..., source=stream).")
    if not (callable(part) or isinstance(part, Invocation)):
        raise MisuseError(
            f"A pipeline is made of operators, not of a {type(part).__name__}. "
            "Load a spec with Pipeline.from_dict, from_yaml, from_toml or from_file."
        )
    if callable(part) and entry_of(unnamed(part)):
        raise MisuseError(f"Call {name_of(part)} to make its operator: {name_of(part)}().")
    return part


def _comparable(part: object) -> object:
    """Its entry in a spec. A part that has none equals only itself."""
    try:
        return write_entry(part, SpecLocation())
    except SpecError:
        return part
