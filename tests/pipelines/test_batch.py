import asyncio
import threading
from decimal import Decimal

import pytest

from rxllm import ErrorInfo, MisuseError, Rates, Usage, sources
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

    def prompts():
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
        ([], {"temprature": 1}, "Did you mean 'temperature'"),
    ],
)
def test_mistakes_raise_at_once(prompts, options, message):
    with pytest.raises(MisuseError, match=message):
        batch(shouting(), prompts, **options)


@pytest.mark.parametrize(("progress", "shown"), [(None, ""), (False, ""), (True, "2 of 2, 1 failed, ")])
def test_away_from_a_terminal_the_bar_shows_only_if_asked_for(progress, shown, capsys):
    batch(shouting(), ["a", "bad"], progress=progress).run()
    written = capsys.readouterr().err
    assert shown in written and bool(written) == bool(shown)
