import io

from rxllm import ErrorInfo, Rates, Reasoning, Usage, pipelines, sinks, sources
from rxllm import operators as ops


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
