import asyncio
import sys
import threading
from decimal import Decimal

import pytest
from reactivex import operators as rx

from rxllm import ErrorInfo, MisuseError, Rates, Usage, sources
from rxllm import operators as ops
from rxllm.operators.budget import Budget
from rxllm.pipelines.batch import batch
from rxllm.sources.recorded import recorded
from tests.support.bodies import answer, words
from tests.support.server import Answer

RATES = Rates(input=Decimal(1000), output=Decimal(1000))


def shouting(**fields):
    def reply(sent):
        text = sent[-1].text
        return ErrorInfo("auth", "No.") if text == "bad" else [text.upper(), Usage(10, 10)]

    return sources.fake(reply, **fields)


def texts(ends):
    return [end.message.text for end in ends]


def prompt_of(request):
    return request.json["messages"][-1]["content"]


def test_results_keep_their_order_and_a_slow_prompt_holds_up_no_other(server):
    last_asked = threading.Event()

    def reply(request):
        if prompt_of(request) == "9":
            last_asked.set()
        return Answer([last_asked, answer("0")] if prompt_of(request) == "0" else answer(prompt_of(request)))

    ends = batch(server.answer(reply).model(), list("0123456789"), concurrency=2).run()
    assert texts(ends) == list("0123456789")


@pytest.mark.parametrize("concurrency", [1, 4])
async def test_prompts_are_taken_only_as_there_is_room(concurrency):
    seen, running = [], []

    async def prompts():
        for taken in range(1, 30):
            running.append(taken - len(seen))
            yield "some words to stream " * 5

    await batch(shouting(rates=RATES), prompts(), concurrency=concurrency, progress=seen.append)
    assert max(running) == concurrency


async def test_prompts_may_be_async_or_none_at_all():
    async def prompts():
        yield "a"
        yield [{"role": "user", "content": "b"}]

    assert texts(await batch(shouting(), prompts())) == ["A", "B"]
    assert await batch(shouting(), []) == []


def test_a_failure_a_bad_prompt_and_a_broken_iterator_lose_nothing_else():
    def prompts():
        yield from ["a", "bad", float("nan"), "b"]
        raise OSError("The disk is gone.")

    ends = batch(shouting(), prompts()).run()
    assert texts(ends) == ["A", "", "", "B", ""]
    assert [end.error and end.error.kind for end in ends] == [
        None,
        "auth",
        "invalid-request",
        None,
        "invalid-request",
    ]
    assert ends[2].error.message.startswith("Prompt 2 could not be run: MisuseError: ")
    assert ends[4].error.message == "The prompts could not be read any further: OSError: The disk is gone."


def test_a_spent_budget_cancels_the_rest_and_a_new_one_resumes(tmp_path):
    model, seen = shouting(rates=RATES), []

    def run(budget):
        return batch(
            model, list("abcde"), concurrency=1, budget=budget, cache=tmp_path, progress=seen.append
        ).run()

    budget = Budget(dollars="0.04")
    ends = run(budget)
    assert [(end.reason, end.sent) for end in ends] == [("stop", True)] * 2 + [("budget", False)] * 3
    assert (budget.spent, seen[-1].cost.total, seen[-1].cancelled) == (Decimal("0.04"), Decimal("0.04"), 3)
    assert texts(run(budget)) == ["A", "B", "", "", ""]
    assert texts(run(more := Budget(dollars=1))) == list("ABCDE")
    assert (more.spent, seen[-1].cached, seen[-1].done, seen[-1].total) == (Decimal("0.06"), 2, 5, 5)


async def test_an_interrupted_batch_closes_its_requests_and_resumes_from_the_cache(server, tmp_path):
    loop = asyncio.get_running_loop()

    def stall(_):
        loop.call_soon_threadsafe(task.cancel)
        return Answer(words("Half"), then="stall")

    server.answer(answer("A"), answer("B"), stall, lambda request: answer(prompt_of(request).upper()))
    job = batch(server.model(), list("abcd"), concurrency=1, cache=tmp_path)
    task = asyncio.ensure_future(job)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.requests[2].hung_up.wait, 5)
    assert texts(await job) == list("ABCD")
    assert [prompt_of(request) for request in server.requests] == list("abccd")


def test_one_recording_holds_the_whole_batch(tmp_path):
    batch(shouting(), ["a b c", "d e", "f"], record=tmp_path / "run.jsonl").run()
    again = recorded(tmp_path / "run.jsonl", speed=None)
    assert texts(batch(again, ["f", "d e", "a b c"]).run()) == ["F", "D E", "A B C"]


def test_tools_from_an_iterator_go_with_every_prompt(server):
    def add(a: int):
        """Adds."""

    batch(server.answer(answer("Hi")).model(), ["a", "b"], tools=iter([add])).run()
    assert [len(request.json["tools"]) for request in server.requests] == [1, 1]


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ("Hello", {}, "not a str"),
        ({"a": "b"}, {}, "not a dict"),
        (None, {}, "not a NoneType"),
        ([], {"concurrency": 0}, "from 1 up"),
        ([], {"budget": 5}, r"Budget\(dollars"),
        ([], {"each_step": ops.retry()}, "a list of operators"),
        ([], {"each_step": [ops.retry]}, "Call retry"),
        ([], {"temprature": 1}, "Did you mean 'temperature'"),
    ],
)
def test_mistakes_raise_at_once(prompts, options, message):
    with pytest.raises(MisuseError, match=message):
        batch(shouting(), prompts, **options)


@pytest.mark.parametrize(
    ("progress", "shown"), [(None, ""), (False, ""), (True, "auth: No.\n2 of 2, 1 failed (auth), ")]
)
def test_away_from_a_terminal_the_bar_shows_only_if_asked_for(progress, shown, capsys):
    batch(shouting(), ["a", "bad"], progress=progress).run()
    written = capsys.readouterr().err
    assert shown in written and bool(written) == bool(shown)


def test_it_needs_no_aiostream(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiostream", None)
    assert texts(batch(shouting(), iter("ab"), progress=True).run()) == ["A", "B"]


async def test_an_iterator_that_blocks_holds_up_neither_the_answers_nor_a_stop():
    unblocked = threading.Event()

    def prompts():
        yield "a"
        unblocked.wait(10)
        yield "b"

    task = asyncio.ensure_future(batch(shouting(), prompts(), progress=lambda _: task.cancel()))
    with pytest.raises(asyncio.CancelledError) as raised:
        await task
    unblocked.set()
    assert texts(raised.value.partial) == ["A"]


async def test_prompts_that_fail_at_once_leave_the_loop_its_turns():
    seen, done_at_each_turn = [], []
    task = asyncio.ensure_future(batch(shouting(), [None] * 200, concurrency=200, progress=seen.append))
    while not task.done():
        done_at_each_turn.append(len(seen))
        await asyncio.sleep(0)
    assert set(done_at_each_turn) == set(range(201))


@pytest.mark.parametrize("cancellations", [1, 2])
async def test_after_a_stop_each_result_is_at_its_prompts_position(server, cancellations):
    def reply(request):
        prompt = prompt_of(request)
        return Answer(words("Half"), then="stall") if prompt == "slow" else answer(prompt.upper())

    prompts, two_done = ["slow", "a", "slow", "b"], asyncio.Event()
    job = batch(server.answer(reply).model(), prompts, progress=lambda at: at.done == 2 and two_done.set())
    task = asyncio.ensure_future(job)
    await two_done.wait()
    for _ in range(cancellations):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError) as raised:
        await task
    ends = raised.value.partial
    assert [end.status for end in ends] == ["cancelled", "completed"] * 2
    assert (texts(ends[1::2]), [row["prompt"] for row in ends.rows()]) == (["A", "B"], prompts)


def test_each_step_applies_to_each_request_and_every_attempt_is_costed():
    broken = ["Half", ErrorInfo("network", "Cut.", retryable=True)]
    model, budget = sources.fake(broken, "Whole.", broken, "Whole.", rates=RATES), Budget(dollars=1)
    ends = batch(model, ["a", "b"], concurrency=1, budget=budget, each_step=[ops.retry(delay=0)]).run()
    assert texts(ends) == ["Whole.", "Whole."]
    assert all(end.total_cost.total > end.cost.total for end in ends)
    assert budget.spent == sum(end.total_cost.total for end in ends)


def test_a_fallback_is_sent_each_prompt():
    spare = sources.chat(sources.fake(lambda sent: "/".join(each.text for each in sent)), "unused")
    ends = batch(shouting(), ["a", "bad"], system="Be brief.", each_step=[ops.fallback(spare)]).run()
    assert texts(ends) == ["A", "Be brief./bad"]


@pytest.mark.parametrize(("at", "kept"), [("step.start", ""), ("content.end", "A B"), ("step.end", "A B")])
def test_an_operator_that_raises_fails_its_prompt_and_keeps_the_text_and_cost(at, kept):
    raising = rx.map(lambda event: 1 / 0 if event.type == at else event)
    [end] = batch(shouting(rates=RATES), ["a b"], each_step=[raising]).run()
    assert (end.status, end.message.text, bool(end.total_cost)) == ("failed", kept, bool(kept))
    assert "ZeroDivisionError" in end.error.message


def test_a_progress_function_that_raises_stops_the_batch_and_loses_nothing():
    with pytest.raises(ZeroDivisionError) as raised:
        batch(shouting(), list("abcd"), concurrency=1, progress=lambda at: 1 / (2 - at.done)).run()
    assert texts(raised.value.partial) == ["A", "B"]
