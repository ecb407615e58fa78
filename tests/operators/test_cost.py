from decimal import Decimal

import pytest
import reactivex
from msgspec.structs import replace

from rxllm import (
    Cost,
    ErrorInfo,
    Message,
    MisuseError,
    Rates,
    StepEnd,
    StepStart,
    Usage,
    event_from_json,
    event_to_json,
    sources,
)
from rxllm import operators as ops
from rxllm.pipelines import Pipeline
from tests.support.bodies import chunk
from tests.support.server import Answer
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


@pytest.mark.parametrize(
    ("model", "ours", "theirs", "context"),
    [
        ("anthropic/claude-haiku-4-5", {"web_searches": 5}, {"web_searches": 5}, None),
        ("openai/gpt-5.4", {"file_searches": 2}, {"storage_searches": 2}, None),
        ("google/gemini-2.5-flash-image", {"output_image_tokens": 1290}, None, None),
        ("openai/gpt-audio", {"input_audio_tokens": 700, "output_audio_tokens": 900}, None, None),
        (
            "openai/gpt-realtime",
            {"input_audio_tokens": 700, "cache_read_tokens": 400, "cache_read_audio_tokens": 300},
            {"input_audio_tokens": 700, "cache_read_tokens": 400, "cache_audio_read_tokens": 300}
            | dict.fromkeys(["input_image_tokens", "cache_image_read_tokens"], 0),
            None,
        ),
        ("openai/gpt-5.4", {"service_tier": "priority"}, {}, {"service_tier": "priority"}),
        ("openai/gpt-5.4", {"service_tier": "flex"}, {}, {"service_tier": "flex"}),
        ("anthropic/claude-opus-4-8", {"service_tier": "fast"}, {}, {"speed": "fast"}),
    ],
)
@pytest.mark.parametrize("input", [1000, 300_000])
def test_searches_media_and_service_tiers_agree_with_genai_prices(model, ours, theirs, context, input):
    import genai_prices

    provider, _, id = model.partition("/")
    counts = genai_prices.Usage(
        input_tokens=input, output_tokens=1300, **(ours if theirs is None else theirs)
    )
    expected = genai_prices.calc_price(counts, id, provider_id=provider, price_context=context).total_price
    priced = cost(step(Usage(input, 1300, **ours), model))
    assert (priced.total, priced.estimated) == (expected, False)
    assert priced.total != cost(step(Usage(input, 1300), model)).total


@pytest.mark.parametrize("rates", [RATES, None])
@pytest.mark.parametrize(
    "extra",
    [{"file_searches": 1}, {"output_audio_tokens": 5}, {"service_tier": "novel"}, {"uncounted": ("shell",)}],
)
def test_what_has_no_price_marks_the_cost(extra, rates):
    priced = cost(step(Usage(100, 10, **extra)), rates)
    assert (priced.total, priced.estimated) == (cost(step(Usage(100, 10)), rates).total, True)
    assert not cost(step(Usage(100, 10, reported_cost=priced.total, **extra)), rates).estimated


def test_an_advisor_is_priced_as_its_own_model():
    usage = Usage(3 * 10**6, 0, advisors=(Usage(10**6, 0, model="claude-opus-4-6"),))
    assert cost(step(usage, "anthropic/claude-haiku-4-5")).total == 2 + 5
    rates = {"small": RATES, "claude-opus-4-6": Rates(input=10, output=0)}
    assert cost(step(usage, "mine/small"), rates).total == 2 + 10
    unknown = cost(step(usage, "mine/small"), {"small": RATES})
    assert (unknown.total, unknown.estimated) == (3, True)


TIERED = Rates(
    input=1,
    output=0,
    request=0.5,
    tiers=[
        Rates(above=2 * 10**6, input=3, output=0),
        Rates(above=10**6, input=2, output=0),
        Rates(service_tier="priority", input=10, output=0),
    ],
)


@pytest.mark.parametrize(
    ("millions", "service_tier", "total", "estimated"),
    [
        (1, None, 1.5, False),
        (2, None, 4.5, False),
        (3, None, 9.5, False),
        (3, "priority", 30.5, False),
        (2, "flex", 4.5, True),
    ],
)
def test_own_rates_with_tiers(millions, service_tier, total, estimated):
    priced = cost(step(Usage(millions * 10**6, 0, service_tier=service_tier)), TIERED)
    assert (priced.total, priced.estimated) == (total, estimated)


def test_tiers_survive_a_spec_and_json():
    pipeline = Pipeline(ops.accumulate_cost(TIERED))
    loaded = Pipeline.from_dict(pipeline.to_dict())
    assert result(step(Usage(3 * 10**6, 0)).pipe(loaded)).cost.total == 9.5
    for event in (StepStart(rates=TIERED), *collect(step(Usage(1, 1, advisors=(Usage(1, model="wise"),))))):
        assert event_from_json(event_to_json(event)) == event


@pytest.mark.parametrize(
    "given", [{"input": -1}, {"input": float("nan")}, {"input": None}, {"input": "free"}, {"tiers": [RATES]}]
)
def test_senseless_rates_are_refused(given):
    with pytest.raises(MisuseError, match=r"input|tier"):
        Rates(**{"input": 1, "output": 1} | given)


def test_sums_and_updates_keep_what_is_billed():
    advisor = Usage(1, 1, model="wise")
    first = Usage(5, 1, web_searches=2, service_tier="flex", uncounted=("shell",), advisors=(advisor,))
    assert first + first == Usage(
        10, 2, web_searches=4, service_tier="flex", uncounted=("shell",), advisors=(advisor, advisor)
    )
    assert (first + Usage(1, 1)).service_tier is None
    assert first.updated(Usage(output_tokens=9)) == replace(first, output_tokens=9)


@pytest.mark.parametrize(("status", "then", "total"), [(200, "reset", 20), (200, "end", 20), (503, "end", 0)])
def test_a_request_that_was_accepted_and_then_cut_is_estimated(server, status, then, total):
    server.answer(Answer([chunk(role="assistant"), 0.02], status, then=then))
    end = result(sources.chat(server.model(rates=RATES), "y" * 70, max_retries=0).pipe(ops.accumulate_cost()))
    assert (end.status, end.total_cost.total * 10**6, end.total_cost.estimated) == (
        "failed",
        total,
        bool(total),
    )
