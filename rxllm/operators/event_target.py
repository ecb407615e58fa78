"""Listeners, by event name."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, overload

from rxllm.protocol import events as e
from rxllm.protocol.errors import MisuseError, unknown_name

E = TypeVar("E")
Listener = Callable[[E], object]
Decorator = Callable[[Listener[E]], Listener[E]]


class Registrar:
    """`on` and `once`: call with a name and a listener, or with a name alone as a decorator."""

    def __init__(self, add: Callable[[str, Listener[Any]], None]) -> None:
        self._add = add

    @overload
    def __call__(self, name: Literal["step.start"], listener: Listener[e.StepStart]) -> object: ...
    @overload
    def __call__(self, name: Literal["step.start"]) -> Decorator[e.StepStart]: ...
    @overload
    def __call__(self, name: Literal["content.start"], listener: Listener[e.ContentStart]) -> object: ...
    @overload
    def __call__(self, name: Literal["content.start"]) -> Decorator[e.ContentStart]: ...
    @overload
    def __call__(self, name: Literal["text.delta"], listener: Listener[e.TextDelta]) -> object: ...
    @overload
    def __call__(self, name: Literal["text.delta"]) -> Decorator[e.TextDelta]: ...
    @overload
    def __call__(self, name: Literal["reasoning.delta"], listener: Listener[e.ReasoningDelta]) -> object: ...
    @overload
    def __call__(self, name: Literal["reasoning.delta"]) -> Decorator[e.ReasoningDelta]: ...
    @overload
    def __call__(self, name: Literal["refusal.delta"], listener: Listener[e.RefusalDelta]) -> object: ...
    @overload
    def __call__(self, name: Literal["refusal.delta"]) -> Decorator[e.RefusalDelta]: ...
    @overload
    def __call__(self, name: Literal["tool-call.delta"], listener: Listener[e.ToolCallDelta]) -> object: ...
    @overload
    def __call__(self, name: Literal["tool-call.delta"]) -> Decorator[e.ToolCallDelta]: ...
    @overload
    def __call__(self, name: Literal["content.end"], listener: Listener[e.ContentEnd]) -> object: ...
    @overload
    def __call__(self, name: Literal["content.end"]) -> Decorator[e.ContentEnd]: ...
    @overload
    def __call__(self, name: Literal["usage"], listener: Listener[e.UsageUpdate]) -> object: ...
    @overload
    def __call__(self, name: Literal["usage"]) -> Decorator[e.UsageUpdate]: ...
    @overload
    def __call__(self, name: Literal["step.end"], listener: Listener[e.StepEnd]) -> object: ...
    @overload
    def __call__(self, name: Literal["step.end"]) -> Decorator[e.StepEnd]: ...
    @overload
    def __call__(self, name: Literal["tool.start"], listener: Listener[e.ToolStart]) -> object: ...
    @overload
    def __call__(self, name: Literal["tool.start"]) -> Decorator[e.ToolStart]: ...
    @overload
    def __call__(self, name: Literal["tool.progress"], listener: Listener[e.ToolProgress]) -> object: ...
    @overload
    def __call__(self, name: Literal["tool.progress"]) -> Decorator[e.ToolProgress]: ...
    @overload
    def __call__(self, name: Literal["tool.event"], listener: Listener[e.ToolEvent]) -> object: ...
    @overload
    def __call__(self, name: Literal["tool.event"]) -> Decorator[e.ToolEvent]: ...
    @overload
    def __call__(self, name: Literal["tool.end"], listener: Listener[e.ToolEnd]) -> object: ...
    @overload
    def __call__(self, name: Literal["tool.end"]) -> Decorator[e.ToolEnd]: ...
    @overload
    def __call__(self, name: Literal["tool.waiting"], listener: Listener[e.ToolWaiting]) -> object: ...
    @overload
    def __call__(self, name: Literal["tool.waiting"]) -> Decorator[e.ToolWaiting]: ...
    @overload
    def __call__(self, name: Literal["input"], listener: Listener[e.UserInput]) -> object: ...
    @overload
    def __call__(self, name: Literal["input"]) -> Decorator[e.UserInput]: ...
    @overload
    def __call__(self, name: Literal["loop.end"], listener: Listener[e.LoopEnd]) -> object: ...
    @overload
    def __call__(self, name: Literal["loop.end"]) -> Decorator[e.LoopEnd]: ...
    @overload
    def __call__(self, name: Literal["raw"], listener: Listener[e.Raw]) -> object: ...
    @overload
    def __call__(self, name: Literal["raw"]) -> Decorator[e.Raw]: ...
    @overload
    def __call__(self, name: Literal["*"], listener: Listener[e.Event]) -> object: ...
    @overload
    def __call__(self, name: Literal["*"]) -> Decorator[e.Event]: ...
    def __call__(self, name: str, listener: Listener[Any] | None = None) -> Any:
        _check(name)

        def register(listener: Listener[Any]) -> Listener[Any]:
            if not callable(listener):
                raise MisuseError(f"A listener is a function of one event, not {listener!r}.")
            self._add(name, listener)
            return listener

        return register if listener is None else register(listener)


class _Entry(NamedTuple):
    name: str
    listener: Listener[Any]  # as it was given, for `off`
    call: Listener[Any]  # the listener, or the wrapper that `once` puts around it


class TextEventTarget:
    """Holds listeners. `ops.with_event_target` and `sinks.dispatch` call them, in the order they were added.

    Listeners may be `async def`. The name "*" stands for every event.

    Attributes:
        on: Adds a listener: `target.on(name, listener)`, or `@target.on(name)` as a decorator.
        once: As `on`, but the listener is removed after its first event.

    Example:
        ```python
        from rxllm import TextEventTarget, sinks, sources

        target = TextEventTarget()

        @target.on("text.delta")
        def show(event):
            print(event.delta, end="")

        await sources.chat(sources.fake("Hi there."), "Hi").pipe(sinks.dispatch(target))
        ```
    """

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self.listeners: dict[type, tuple[Listener[Any], ...]] = dict.fromkeys(e.EVENT_TYPES.values(), ())
        self.on = Registrar(self._add)
        self.once = Registrar(self._add_once)

    def off(self, name: str, listener: Listener[Any] | None = None) -> None:
        """Removes listeners.

        Args:
            name: The name that they were added under.
            listener: The one to remove. By default, all of that name.

        Example:
            ```python
            from rxllm import TextEventTarget

            target = TextEventTarget()
            target.on("text.delta", print)
            target.off("text.delta", print)
            ```
        """
        _check(name)
        self._remove(lambda entry: entry.name == name and listener in (None, entry.listener))

    def _add(self, name: str, listener: Listener[Any]) -> None:
        self._set([*self._entries, _Entry(name, listener, listener)])

    def _add_once(self, name: str, listener: Listener[Any]) -> None:
        unused = [listener]  # a stream may have taken the listeners for its next event already

        def once(event: e.Event) -> object:
            self._remove(lambda entry: entry.call is once)
            return unused.pop()(event) if unused else None

        self._set([*self._entries, _Entry(name, listener, once)])

    def _remove(self, matches: Callable[[_Entry], bool]) -> None:
        self._set([entry for entry in self._entries if not matches(entry)])

    def _set(self, entries: list[_Entry]) -> None:
        self._entries = entries
        for name, kind in e.EVENT_TYPES.items():  # in place, since running streams hold this dict
            self.listeners[kind] = tuple(entry.call for entry in entries if entry.name in (name, "*"))


def _check(name: str) -> None:
    if name != "*" and name not in e.EVENT_TYPES:
        raise unknown_name("event", name, e.EVENT_TYPES)
