from types import SimpleNamespace

import pytest
from IPython.core.error import UsageError

from rxllm import StreamError
from rxllm.pipelines.magic import load_ipython_extension
from rxllm.pipelines.pipeline import Pipeline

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
