import io

import reactivex

from rxllm import ErrorInfo, Message, Rates, Reasoning, Usage, UserInput, pipelines, sinks, sources, tool
from rxllm import operators as ops
from tests.web.support import step


def printed(source):
    answer, notes = io.StringIO(), io.StringIO()
    source.pipe(ops.check_protocol(), sinks.terminal(answer, notes=notes)).run()
    return answer.getvalue(), notes.getvalue()


def test_the_answer_is_apart_from_the_notes():
    def add(a: int):
        return a + 1

    script = [Reasoning("Hm."), sources.fake_call("add", a=1), Usage(1000, 0)], ["It is 2.", Usage(1000, 0)]
    model = sources.fake(*script, rates=Rates(input=1, output=1))
    assert printed(pipelines.loop(model, "Hi", tools=[add]).pipe(ops.accumulate_cost())) == (
        "It is 2.\n",
        'Hm.\n-> add({"a":1})\n[1,000 tokens in, 0 tokens out, $0.001000]\n<- add: 2\n'
        "[1,000 tokens in, 0 tokens out, $0.002000]\n",
    )


def test_model_output_stays_text():
    model = sources.fake(["\x1b[2Ja\x07\r\x9b\u202e\tb\n", sources.fake_call("\x1b]0;", x="\x9b")])
    answer, notes = printed(sources.chat(model, "Hi"))
    assert answer == "\\x1b[2Ja\\x07\\x9b\\u202e\tb\n"
    assert notes.startswith('-> \\x1b]0;({"x":"\\x9b"})')


def test_abandoned_output_is_withdrawn():
    model = sources.fake(["Wrong", ErrorInfo("network", "Reset", retryable=True)], "Right")
    answer, notes = printed(sources.chat(model, "Hi").pipe(ops.retry(delay=0)))
    assert answer == "Wrong\nRight\n"
    assert notes.startswith("[the output above is withdrawn; trying again: Reset]\n")


def test_sub_agents_waiting_calls_and_denials_are_notes():
    @tool(approval=True)
    def refund(): ...

    inner = sources.fake(["Asking.", sources.fake_call("refund"), Usage(1, 0)], ["No.", Usage(1, 0)], id="b")

    def clerk():
        return pipelines.loop(inner, "Go", tools=[refund])

    model = sources.fake([sources.fake_call("clerk"), Usage(2, 0)], ["Sorry.", Usage(2, 0)], id="a")
    first = pipelines.loop(model, "Hi", tools=[clerk]).pipe(ops.broadcast())
    answer, notes = printed(first)
    assert answer == ""
    assert [line for line in notes.splitlines() if "token" not in line] == [
        *("-> clerk({})", "  clerk | Asking.", "  clerk | -> refund({})"),
        *("  clerk | [refund waits for approval: b-0-1]", "[clerk waits for its sub-agent: a-0-0]"),
        "[waiting for a decision on a-0-0/b-0-1]",
    ]
    assert "  clerk | [1 token in, 0 tokens out]" in notes
    answer, notes = printed(
        pipelines.loop(model, first.run().transcript, tools=[clerk], decisions={"a-0-0/b-0-1": False})
    )
    assert (answer, "failed" in notes) == ("Sorry.\n", False)
    assert "  clerk | <- refund denied: The call was denied." in notes


def test_steering_and_the_wait_before_a_retry_are_notes():
    failed = step(error=ErrorInfo("overloaded", "Busy."), retrying=True, retry_in=2.54)
    _, notes = printed(reactivex.of(*step("A"), UserInput(Message.user("Shorter")), *failed, *step("B")))
    assert notes == "[added while running, by the user: Shorter]\n[trying again in 2.5 s: Busy.]\n"
