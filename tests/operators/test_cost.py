from decimal import Decimal

import pytest
import reactivex

from rxllm import Cost, ErrorInfo, Message, Rates, StepEnd, StepStart, Usage, sources
from rxllm import operators as ops
from tests.support.streams import collect, of_type, result

RATES = Rates(input=1, output=2.5)


def step(usage, model="anthropic/claude-sonnet-4-5"):
    start = StepStart(model, provider=model.partition("/")[0] if "/" in model else None)
    return reactivex.of(start, StepEnd("completed", Message("assistant"), usage, "stop"))


def cost(source, rates=None):
    return result(source.pipe(ops.accumulate_cost(rates))).cost


def test_each_kind_of_token_has_its_price():
    usage = Usage(
        100_000, 1000, cache_read_tokens=50_000, cache_write_tokens=30_000, cache_write_1h_tokens=10_000
    )
    parts = {
        "input": "0.06",
        "output": "0.015",
        "cache_read": "0.015",
        "cache_write": "0.135",
        "total": "0.225",
    }
    assert cost(step(usage)) == Cost(**{name: Decimal(amount) for name, amount in parts.items()})


@pytest.mark.parametrize(
    "model", ["anthropic/claude-sonnet-4-5", "google/gemini-2.5-pro", "openai/gpt-5", "gpt-4o"]
)
@pytest.mark.parametrize("input", [1000, 200_000, 200_001])
def test_tiers_agree_with_genai_prices(model, input):
    import genai_prices

    counts = genai_prices.Usage(input_tokens=input, output_tokens=500, cache_read_tokens=400)
    expected = genai_prices.calc_price(counts, model.rpartition("/")[2]).total_price
    assert cost(step(Usage(input, 500, 400), model)).total == expected


def test_own_rates_and_a_reported_cost():
    assert cost(step(Usage(10**6, 10**6)), RATES).total == Decimal("3.5")
    assert cost(step(Usage(10**6, 0)), {"claude-sonnet-4-5": RATES}).total == 1
    assert cost(step(Usage(10**6, 0, reported_cost=Decimal(7))), RATES) == Cost(total=Decimal(7))


def test_an_unknown_price_makes_the_total_unknown():
    known, unknown = step(Usage(1000, 0)), step(Usage(1000, 0), "mine/gpt-4o")
    ends = of_type(collect(reactivex.concat(known, unknown, known).pipe(ops.accumulate_cost())), "step.end")
    assert [(bool(end.cost), bool(end.total_cost)) for end in ends] == [
        (True, True),
        (False, False),
        (True, False),
    ]


def test_a_failed_attempt_counts_by_estimate_and_a_refused_one_not_at_all():
    busy = ErrorInfo("overloaded", "Busy", retryable=True)
    model = sources.fake(busy, ["x" * 35, busy], ["Done", Usage(100, 0)], rates=RATES)
    events = collect(sources.chat(model, "y" * 70).pipe(ops.retry(delay=0), ops.accumulate_cost()))
    refused, cut, last = of_type(events, "step.end")
    assert refused.cost is None
    assert (cut.cost.total * 10**6, cut.cost.estimated) == (20 + 25, True)
    assert (last.cost.estimated, last.total_cost.total * 10**6, last.total_cost.estimated) == (
        False,
        145,
        True,
    )
