"""`batch` and `complete` hold an answer to `output=`."""

from dataclasses import dataclass
from decimal import Decimal

import pytest
from reactivex import of

from rxllm import OutputError, Rates, Refusal, Usage, pipelines, sources
from rxllm import operators as ops


@dataclass
class Count:
    n: int


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
each_output = pytest.mark.parametrize("output", [Count, SCHEMA], ids=["type", "schema"])
each_misfit = pytest.mark.parametrize(
    ("reply", "says"), [("Two.", "not JSON"), ('{"m": 2}', "does not fit"), (Refusal("No."), "refused")]
)


def saying(reply):
    return sources.fake([reply, Usage(10, 10)], rates=Rates(input=1000, output=1000))


@each_output
@each_misfit
def test_in_a_batch_a_misfit_fails_and_keeps_its_text_and_cost(output, reply, says):
    [end] = pipelines.batch(saying(reply), ["?"], output=output).run()
    assert (end.status, end.message.status, end.error.kind) == ("failed", "failed", "invalid-response")
    assert says in end.error.message
    assert (end.message.text or Refusal(end.message.refusal), end.cost.total) == (reply, Decimal("0.02"))


@each_output
@each_misfit
def test_complete_raises_with_the_message(output, reply, says):
    with pytest.raises(OutputError, match=says) as raised:
        pipelines.complete(saying(reply), "?", output=output).run()
    message = raised.value.partial
    assert (message.text or Refusal(message.refusal), message.usage.output_tokens) == (reply, 10)


@each_output
@pytest.mark.parametrize("reply", ['{"n": 2}', sources.fake_call("count")], ids=["fits", "call"])
def test_an_answer_that_fits_and_a_tool_call_pass(output, reply):
    assert pipelines.complete(saying(reply), "?", output=output).run().status == "completed"
    assert pipelines.batch(saying(reply), ["?"], output=output).run()[0].status == "completed"


def test_a_stopped_answer_is_not_checked():
    stopped = pipelines.complete(saying("Two."), "?", output=Count).pipe(ops.cancel_on(of(1)))
    assert stopped.run().status == "cancelled"
