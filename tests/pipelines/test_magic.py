from types import SimpleNamespace

import pandas
import pytest
from IPython.core.error import UsageError
from reactivex import operators as rx

from rxllm import SpecError, StreamError, TextEventTarget, Tool
from rxllm.pipelines.magic import load_ipython_extension
from rxllm.pipelines.pipeline import Pipeline
from rxllm.pipelines.specs.registry import TOOLS

HELLO = "source: {chat: {model: {fake: Hello.}, input: Hi}}\n"
NO_INPUT = "source: {chat: {model: {fake: Hello.}}}\n"


@pytest.fixture
def shell():
    """All that the magic uses of IPython's, which would take over the process's hooks and `__main__`."""
    shell = SimpleNamespace(
        user_ns={}, register_magic_function=lambda magic, kind, name: setattr(shell, name, magic)
    )
    load_ipython_extension(shell)
    return shell


@pytest.mark.parametrize("cell", [HELLO, '# TOML\n[source.chat]\nmodel = {fake = "Hello."}\ninput = "Hi"\n'])
def test_a_cell_shows_its_answer_once_and_stores_it(shell, cell, capsys):
    assert shell.rxllm("-o answer  # a comment", cell) is None
    assert capsys.readouterr().out == "Hello.\n"
    assert shell.user_ns["answer"].text == "Hello."


def test_the_input_comes_from_a_variable_and_a_sinks_value_is_the_cells(shell):
    shell.user_ns["question"] = "Why?"
    transcript = shell.rxllm("-i question", NO_INPUT + "sink: transcript")
    assert [message.text for message in transcript] == ["Why?", "Hello."]


def test_a_spec_is_drawn_if_asked_or_if_it_has_no_source(shell, capsys):
    assert shell.rxllm("--draw", HELLO) == Pipeline.from_yaml(HELLO)
    assert shell.rxllm("-p steady", "operators: [retry]") is shell.user_ns["steady"]
    assert capsys.readouterr().out == ""


def test_a_failure_stores_what_had_arrived(shell):
    cell = "source: {chat: {model: {fake: [[Half, {error: {kind: auth, message: No}}]]}, input: Hi}}"
    shell.user_ns["answer"] = "stale"
    with pytest.raises(StreamError):
        shell.rxllm("-o answer", cell)
    assert shell.user_ns["answer"].text == "Half"


@pytest.mark.parametrize(
    ("line", "cell", "says"),
    [
        ("", HELLO + "sink: reslt", "line 3, sink: Unknown sink"),
        ("answer", HELLO, "unrecognized arguments: answer"),
        ("-o", HELLO, "expected one argument"),
        ("-o a.b", HELLO, "a.b"),
        ("-i nothing", HELLO, "no variable named nothing"),
        ("", NO_INPUT, "name a variable with -i"),
        ("-o answer", "sink: result", "no source"),
    ],
)
def test_a_mistake_shows_with_no_traceback(shell, line, cell, says):
    with pytest.raises(UsageError, match=says):
        shell.rxllm(line, cell)


def asking(input):
    return f"source:\n  chat:\n    model: {{fake: Hello.}}\n    input: {input}\nsink: transcript"


def test_placeholders_are_filled_from_the_notebook_and_the_stored_pipeline_keeps_them(shell):
    shell.user_ns["region"] = "Europe"
    assert shell.rxllm("-p ask", asking("Sales in {region}?  # a note"))[0].text == "Sales in Europe?"
    assert shell.user_ns["ask"].run(region="Asia")[0].text == "Sales in Asia?"


def test_the_text_of_a_variable_is_no_template(shell):
    shell.user_ns["question"] = "What is {question}?"
    assert shell.rxllm("-i question", NO_INPUT + "sink: transcript")[0].text == "What is {question}?"


@pytest.mark.parametrize(
    ("line", "cell", "says"),
    [
        ("-i df", NO_INPUT, r"df is a DataFrame\. .*df\.to_csv\(\)"),
        ("-i column", NO_INPUT, "column is a Series"),
        ("-i nothing", NO_INPUT, "nothing is a NoneType"),
        ("-i blank", NO_INPUT, "blank is empty"),
        ("-i a", HELLO, r"replace the spec's own .*write \{a\}"),
        ("", asking("Sum {df}"), r"df\.to_csv\(\)"),
        ("", asking("Sales in {region}"), "no variable named region"),
        ("", asking("Say {In}"), "no variable named In"),
        ("", asking(r"What is \frac{1}{a}?"), "may be LaTeX"),
        ("", asking("{a}"), "Put it in quotes"),
        ("", asking("{a} is what?"), "starts with { goes in quotes"),
        ("", asking("What is order #12 about?"), "line 5.*'#12 about\\?' for a comment"),
        ("", asking("What does # mean?"), "for a comment"),
        ("", "source: {chat: {model: {fake: A}, input: Hi, tools: [add]}}", 'Write "loop"'),
        ("", "source: {chat: {model: {fake: A}, input: Hi, stop_when: {step_limit: 2}}}", 'Write "loop"'),
        ("", "source: {loop: {model: {fake: A}, input: Hi, tools: [ad]}}", "Did you mean 'add'"),
        ("", HELLO + "operators: [{add: {a: 1, b: 2}}]", "add must return an operator"),
    ],
)
def test_what_is_ambiguous_is_refused(shell, line, cell, says):
    df, shell.user_ns_hidden = pandas.DataFrame({"sales": ["x"]}), {"In": []}
    shell.user_ns |= {"df": df, "column": df.sales, "nothing": None, "blank": " ", "a": "A", "add": add}
    shell.user_ns |= shell.user_ns_hidden
    with pytest.raises(UsageError, match=says):
        shell.rxllm(line, cell)


def add(a: int, b: int):
    return a + b


CALLING = "{model: {fake: [{tool_call: {name: add, arguments: {a: 2, b: 3}}}, Done.]}, input: Hi, tools: add}"


def test_a_cell_gets_the_current_code_of_a_function_and_registers_nothing(shell, monkeypatch):
    def tool_result():
        return shell.rxllm("", f"source: {{loop: {CALLING}}}\nsink: transcript")[2].tool_results[0].content

    shell.user_ns["add"] = add
    assert tool_result() == "5"
    with pytest.raises(SpecError, match="register_tool"):
        Pipeline.from_yaml(f"source: {{loop: {CALLING}}}")
    monkeypatch.setitem(TOOLS, "add", Tool(add))
    exec("def add(a: int, b: int): return a * b", shell.user_ns)
    assert tool_result() == "6"


def test_a_chat_with_tools_can_still_give_its_calls(shell, capsys):
    shell.user_ns["add"] = add
    assert shell.rxllm("", f"source: {{chat: {CALLING}}}\nsink: final_message").tool_calls[0].name == "add"
    assert 'Write "loop"' in capsys.readouterr().err


def test_a_cell_names_targets_handlers_operators_and_sinks_but_replaces_no_built_in(shell):
    seen, parts, screen = [], [], TextEventTarget()
    screen.on("text.delta", lambda event: seen.append(event.delta))
    shell.user_ns |= {
        "screen": screen,
        "keep": parts.append,
        "only": lambda type: rx.filter(lambda event: event.type == type),
        "count": lambda: rx.count(),
        "retry": add,
    }
    operators = "operators: [retry, {with_event_target: screen}, {demux: {text: keep}}, {only: step.end}]\n"
    assert shell.rxllm("", HELLO + operators + "sink: count") == 1
    assert (seen, parts[0].done.result().text) == (["Hello."], "Hello.")
