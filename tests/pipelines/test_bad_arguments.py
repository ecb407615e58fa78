"""Arguments that would silently do the wrong thing are refused before anything is sent."""

from functools import partial
from itertools import count

import pytest

from rxllm import MisuseError, RateLimit, pipelines, sources
from rxllm import operators as ops

MODEL = sources.fake(lambda _: "Hi.")


async def never(_):
    return False


class Never:
    async def __call__(self, _):
        return False


def tide(day: int) -> str:
    return "Noon."


@pytest.mark.parametrize("callback", [never, partial(never), Never()])
@pytest.mark.parametrize(
    "use",
    [
        lambda callback: pipelines.loop(MODEL, "Hi", stop_when=callback),
        lambda callback: pipelines.step_limit(3) & callback,
        lambda callback: pipelines.batch(MODEL, ["Hi"], progress=callback),
        lambda callback: ops.retry(when=callback),
        lambda callback: ops.fallback(when=callback),
        lambda callback: ops.take_until_compaction(when=callback),
        lambda callback: ops.partial_json(callback),
        lambda callback: ops.elements(int, on_value=callback),
    ],
)
def test_a_callback_that_is_not_awaited_cannot_be_async(use, callback):
    with pytest.raises(MisuseError, match="does not await"):
        use(callback)


@pytest.mark.parametrize("number", [2.5, "3", True, -1])
@pytest.mark.parametrize(
    "use",
    [
        lambda number: pipelines.loop(MODEL, "Hi", max_concurrency=number),
        lambda number: pipelines.batch(MODEL, ["Hi"], concurrency=number),
        lambda number: pipelines.Compaction(keep_tokens=number),
        lambda number: pipelines.Compaction(reserve=number),
        lambda number: RateLimit(requests=number),
        pipelines.step_limit,
        ops.retry,
        ops.continue_on_length,
    ],
)
def test_a_count_is_a_whole_number(use, number):
    with pytest.raises(MisuseError, match="whole number"):
        use(number)


@pytest.mark.parametrize(
    ("use", "why"),
    [
        (lambda: pipelines.tool_called(tide), "takes names"),
        (lambda: pipelines.tool_called(["tide"]), "takes names"),
        (lambda: pipelines.cost_limit("$1"), "number of dollars"),
        (lambda: pipelines.cost_limit(float("nan")), "number of dollars"),
        (lambda: pipelines.cost_limit(-1), "number of dollars"),
        (lambda: pipelines.Compaction(context_window=8000, reserve=16_000), "leaves no room"),
        (lambda: pipelines.loop(MODEL, "Hi", compact={"context_window": 8000}), "Compaction"),
    ],
)
def test_a_setting_that_could_never_work_is_refused(use, why):
    with pytest.raises(MisuseError, match=why):
        use()


@pytest.mark.parametrize(
    ("condition", "steps"),
    [
        (pipelines.step_limit(12) & pipelines.tool_called("other"), 22),
        (pipelines.step_limit(12) & pipelines.tool_called("tide"), 12),
        (pipelines.step_limit(2) & pipelines.step_limit(14), 14),
        ((pipelines.step_limit(2) & pipelines.tool_called("other")) | pipelines.step_limit(15), 15),
    ],
)
async def test_a_step_limit_inside_an_and_leaves_the_loop_bounded(condition, steps):
    days = count()
    model = sources.fake(
        lambda sent: sources.fake_call("tide", day=next(days)) if len(sent) < 60 else "Done."
    )
    end = await pipelines.loop(model, "High tide?", tools=[tide], stop_when=condition)
    assert sum(message.role == "assistant" for message in end.transcript) == steps


async def test_partial_json_refuses_several_streams_instead_of_giving_nothing():
    both = sources.compare({"a": sources.chat(sources.fake('{"a": 1}'), "Hi")})
    with pytest.raises(MisuseError, match="each of the streams"):
        await both.pipe(ops.partial_json())


async def test_a_batch_answer_that_does_not_fit_fails_like_any_other_step():
    (end,) = await pipelines.batch(sources.fake("No."), ["Hi"], output=list[int])
    assert (end.status, end.reason, end.message.reason, end.message.text) == ("failed", None, None, "No.")
