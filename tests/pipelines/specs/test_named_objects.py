"""Specs name listeners, and give classes that allow it as mappings."""

from collections.abc import Callable
from typing import ClassVar

import pytest
from reactivex import operators as rx

from rxllm import MisuseError, SpecError, TextEventTarget, sinks
from rxllm import operators as ops
from rxllm.pipelines import Pipeline, register_listener, register_operator

SOURCE = "source: {chat: {model: {fake: [[{reasoning: Hm.}, One two.]]}, input: Hi}}\n"


def test_named_listeners_are_called_dumped_and_drawn():
    deltas, parts = [], []
    screen = register_listener(TextEventTarget(), "screen")
    screen.on("text.delta", lambda event: deltas.append(event.delta))
    register_listener(parts.append, "keep")
    loaded = Pipeline.from_yaml(
        SOURCE
        + "operators: [{with_event_target: screen}, {demux: {reasoning: keep}}]\nsink: {dispatch: screen}"
    )
    assert loaded.run().text == "One two."
    assert (deltas, parts[0].done.result().text) == (["One", "One", " two.", " two."], "Hm.")
    assert Pipeline.from_yaml(loaded.to_yaml()) == Pipeline.from_toml(loaded.to_toml()) == loaded

    built = Pipeline(ops.with_event_target(screen), ops.demux(reasoning=parts.append), sinks.dispatch(screen))
    assert built.to_dict() | {"source": loaded.to_dict()["source"]} == loaded.to_dict()
    assert "demux(reasoning=keep) | dispatch(target=screen)" in repr(built)


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ("sink: {dispatch: scren}", "sink.target: Unknown event target 'scren'. Did you mean 'screen'"),
        ("sink: {dispatch: show}", "Unknown event target 'show'"),
        ("sink: dispatch", "needs the option 'target'"),
        ("operators: [{with_event_target: {a: b}}]", "Unknown event target"),
        ("operators: [{demux: {text: screen}}]", "Unknown function 'screen'.*register_listener"),
        ("operators: [{demux: {text: print}}]", "Unknown function 'print'"),
        ("operators: [{retry: {when: show}}]", "a spec cannot hold"),
    ],
)
def test_only_a_registered_listener_of_the_right_kind_will_do(spec, says):
    register_listener(TextEventTarget(), "screen")
    register_listener(print, "show")
    with pytest.raises(SpecError, match=says):
        Pipeline.from_yaml(spec)


@pytest.mark.parametrize("part", [sinks.dispatch(TextEventTarget()), ops.demux(text=print)])
def test_a_listener_with_no_name_is_not_dumped(part):
    with pytest.raises(SpecError, match="register_listener"):
        Pipeline(part).to_dict()


@pytest.mark.parametrize("listener", [TextEventTarget(), lambda part: None, "screen"])
def test_a_listener_is_a_target_or_a_function_and_has_a_name(listener):
    with pytest.raises(MisuseError, match="listener"):
        register_listener(listener)


def test_an_operator_of_your_own_takes_a_named_function():
    @register_operator
    def watch(action: Callable[[object], None]):
        return rx.do_action(action)

    seen = []
    register_listener(seen.append, "keep")
    assert Pipeline.from_yaml(SOURCE + "operators: [{watch: keep}]").run() is seen[-1]


class Quota:
    spec_options: ClassVar[tuple[str, ...]] = ("size",)

    def __init__(self, size: int, store: str | None = None) -> None:
        self.size, self.store = size, store


def test_a_class_says_which_of_its_options_a_spec_may_set():
    given = []

    @register_operator
    def limited(quota: Quota):
        given.append(quota)
        return rx.map(lambda event: event)

    loaded = Pipeline.from_yaml(SOURCE + "operators: [{limited: {size: '3'}}]")
    loaded.run()
    assert [quota.size for quota in given] == [3, 3] and given[0] is not given[1]
    assert Pipeline(limited(Quota(3))).to_dict()["operators"] == loaded.to_dict()["operators"]
    with pytest.raises(SpecError, match=r"store: .*a spec cannot hold"):
        Pipeline.from_yaml("operators: [{limited: {size: 3, store: a}}]")
    with pytest.raises(SpecError, match=r"store: .*a spec cannot hold"):
        Pipeline(limited(Quota(3, store="a"))).to_dict()
