"""Operators reach into nested streams, each of which has steps of its own."""

import pytest

from rxllm import Budget, MisuseError, Rates, Usage, sinks, sources
from rxllm import operators as ops


def lanes(*scripts):
    rates = Rates(input=1_000_000, output=0)
    return sources.compare(
        {str(at): sources.chat(sources.fake(each, rates=rates), "Hi") for at, each in enumerate(scripts)}
    )


def test_each_lane_has_its_own_total():
    ends = lanes(["a", Usage(2, 1)], ["b", Usage(5, 1)]).pipe(ops.accumulate_cost(), sinks.results()).run()
    assert {label: end.total_cost.total for label, end in ends.items()} == {"0": 2, "1": 5}


def test_a_budget_is_charged_for_every_lane():
    budget = Budget(tokens=100_000)
    lanes(["a", Usage(2, 1)], ["b", Usage(5, 1)]).pipe(ops.budget(budget), sinks.results()).run()
    assert budget.spent == 9


def test_text_operators_rewrite_each_lane_apart():
    compared = lanes("<think>Hm</think>top secret one", "top secret two")
    items = list(compared.pipe(ops.split_think_tags(), ops.redact("top secret")))
    assert "secret" not in repr(items)
    ends = {item.label: item.event.message for item in items if item.event.type == "step.end"}
    assert (ends["0"].reasoning, ends["0"].text, ends["1"].text) == ("Hm", "[redacted] one", "[redacted] two")


def test_stop_at_cannot_stop_one_lane():
    with pytest.raises(MisuseError, match="each of the streams"):
        lanes("a").pipe(ops.stop_at("a"), sinks.results()).run()
