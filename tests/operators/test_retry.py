"""`retry`, `fallback`, `hedge` and `compare`."""

import threading

import pytest
import reactivex
from reactivex.testing import TestScheduler

from rxllm import ErrorInfo, Message, MisuseError, Rates, StepEnd, StepStart, Usage, pipelines, sinks, sources
from rxllm import operators as ops
from tests.support.bodies import answer, error
from tests.support.server import Answer
from tests.support.streams import collect, of_type, on, result

RESET = ErrorInfo("network", "Reset", retryable=True)


def say(*replies, **model):
    return sources.chat(sources.fake(*replies, **model), "Hi")


def story(source):
    return [(end.status, end.message.text, end.retrying) for end in of_type(collect(source), "step.end")]


def test_a_failure_in_mid_stream_is_retried_and_its_output_dropped():
    def source():
        return say(["Wro", RESET], "Right").pipe(ops.retry(delay=0))

    assert story(source()) == [("failed", "Wro", True), ("completed", "Right", False)]
    assert [message.text for message in source().pipe(sinks.transcript()).run()] == ["Hi", "Right"]


def test_retries_do_not_multiply_with_the_sources_own():
    assert len(story(say(RESET).pipe(ops.retry(1, delay=0)))) == 2


@pytest.mark.parametrize("kind", ["auth", "context-overflow", "rate-limit", "invalid-request"])
def test_what_cannot_pass_is_not_retried(kind):
    assert story(say(ErrorInfo(kind, "No"), "Yes").pipe(ops.retry(delay=0))) == [("failed", "", False)]


def starts_in_virtual_time(failure, retry):
    clock = TestScheduler()
    failing = reactivex.of(StepStart(), StepEnd("failed", Message("assistant"), error=failure))
    seen = clock.start(lambda: failing.pipe(retry, ops.check_protocol()))
    return [each.time - 200 for each in seen.messages[:-1] if each.value.value.type == "step.start"]


def test_waits_double_with_jitter_and_retry_after_is_capped():
    _, second, third = starts_in_virtual_time(RESET, ops.retry(delay=20))
    assert 10 <= second <= 20
    assert 20 <= third - second <= 40
    patient = ErrorInfo("rate-limit", "Wait", retryable=True, retry_after=3600)
    assert starts_in_virtual_time(patient, ops.retry(max_delay=60)) == [0, 60, 120]


def test_a_cancellation_during_the_wait_makes_no_request(server):
    server.answer(Answer(error("Wait"), 429, {"retry-after": "50"}))
    cancel = threading.Event()
    source = sources.chat(server.model(), "Hi").pipe(
        ops.cancel_on(cancel), on("step.end", lambda _: cancel.set())
    )
    assert story(source) == [("failed", "", True), ("cancelled", "", False)]
    assert len(server.requests) == 1


def test_a_timeout_before_retry_applies_to_each_attempt(server):
    server.answer(Answer(then="stall"), answer("Hi"))
    source = sources.chat(server.model(), "Hi").pipe(ops.timeout(first_output=0.5), ops.retry(delay=0))
    assert story(source) == [("failed", "", True), ("completed", "Hi", False)]


def test_fallback_goes_through_its_sources_in_order():
    source = say(ErrorInfo("auth", "No")).pipe(ops.fallback(say(["Par", RESET]), say("Whole"), say("Unused")))
    assert story(source) == [("failed", "", True), ("failed", "Par", True), ("completed", "Whole", False)]


@pytest.mark.parametrize("repeat", [ops.retry(), ops.fallback(reactivex.empty())])
def test_repeating_tools_is_refused(repeat):
    for source in (pipelines.loop(sources.fake("Hi"), "Hi"), say("Hi").pipe(ops.run_tools([]))):
        with pytest.raises(MisuseError, match="each_step"):
            result(source.pipe(ops.accumulate_cost(), repeat))


def test_a_quick_first_request_is_not_hedged(server):
    assert story(sources.hedge(sources.chat(server.answer(answer("Hi")).model(), "Hi"), delay=30)) == [
        ("completed", "Hi", False)
    ]
    assert len(server.requests) == 1


def test_the_slower_request_is_closed_and_paid_for(server):
    arrived, rates = threading.Event(), Rates(input=10**6, output=0)
    server.answer(lambda _: arrived.set() or Answer(then="stall"))
    slow = sources.chat(server.model(rates=rates), "x" * 7)
    quick = say(lambda _: arrived.wait(5) and ["Quick", Usage(5, 1)], rates=rates)
    loser, winner = of_type(
        collect(sources.hedge(slow, quick, delay=0.5).pipe(ops.accumulate_cost())), "step.end"
    )
    assert (loser.status, loser.retrying, winner.message.text, winner.total_cost.total) == (
        "cancelled",
        True,
        "Quick",
        7,
    )
    assert server.requests[0].hung_up.wait(5)


def test_the_first_may_still_win_and_a_failure_does_not_wait_for_the_delay():
    assert story(sources.hedge(say("One", delay=0.05), say("Two", delay=30), delay=0))[-1] == (
        "completed",
        "One",
        False,
    )
    assert story(sources.hedge(say(ErrorInfo("auth", "No")), say("Two"), delay=600))[-1] == (
        "completed",
        "Two",
        False,
    )


def test_a_hedge_that_never_answers_can_time_out():
    silent = sources.hedge(say("Late", delay=30), delay=0).pipe(ops.timeout(first_output=0.05))
    assert result(silent).error.kind == "timeout"


def test_compare_labels_each_stream_and_one_failure_spares_the_rest():
    ends = (
        sources.compare(say("A"), say(ErrorInfo("auth", "No")), {"mine": say("C")})
        .pipe(sinks.results())
        .run()
    )
    assert {label: (end.status, end.message.text) for label, end in ends.items()} == {
        "fake/scripted": ("completed", "A"),
        "fake/scripted (2)": ("failed", ""),
        "mine": ("completed", "C"),
    }
