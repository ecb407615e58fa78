import io
import json
from argparse import ArgumentParser

import pytest

from rxllm import MisuseError, StreamError, default_models, sources
from rxllm.cli import run as command

ECHO = "source: {chat: {model: fake/echo}}\n"
WITH_INPUT = "source: {chat: {model: fake/echo, input: own}}\n"
TEMPLATE = "source: {chat: {model: fake/echo, input: '{a}, {b}'}}\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    echo = sources.fake(lambda sent: f"<{sent[-1].text}>", id="echo")
    monkeypatch.setitem(default_models.models, echo.name, echo)

    def run(spec, *arguments, piped=""):
        (tmp_path / "spec.yaml").write_text(spec, "utf-8")
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
        command.add_arguments(parser := ArgumentParser())
        assert command.run(parser.parse_args([str(tmp_path / "spec.yaml"), *arguments])) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("spec", "arguments", "piped", "printed"),
    [
        (WITH_INPUT, [], "not read", "<own>\n"),
        (WITH_INPUT, ["two", "words"], "", "<two words>\n"),
        (WITH_INPUT, ["-"], "piped", "<piped>\n"),
        (TEMPLATE, [], "", "<{a}, {b}>\n"),
        (TEMPLATE, ["--set", "a=1=2", "--set", "b=-"], "piped", "<1=2, piped>\n"),
        (ECHO, [], "piped", "<piped>\n"),
        (ECHO, ["typed"], "piped", "<typed\n\npiped>\n"),
        (ECHO + "sink: terminal", ["once"], "", "<once>\n"),
        (ECHO + "sink: final_message", ["\x1b[2J"], "", "<\\x1b[2J>\n"),
    ],
)
def test_the_answer_is_printed(run, spec, arguments, piped, printed):
    assert run(spec, *arguments, piped=piped) == printed


def test_another_sinks_value_is_printed_as_json(run):
    assert json.loads(run(WITH_INPUT + "sink: result"))["message"]["content"][0]["text"] == "<own>"


@pytest.mark.parametrize("sink", ["", "sink: result", "sink: final_message"])
def test_a_failed_step_fails_the_command(run, sink):
    with pytest.raises(StreamError, match="auth: No"):
        run("source: {chat: {model: {fake: [{error: {kind: auth, message: No}}]}}}\n" + sink, "Hi")


def test_check_draws_the_pipeline(run):
    assert run(ECHO, "--check") == "source    chat\n            model = 'fake/echo'\n"


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (ECHO, "The prompt is empty"),
        ("sink: result", "nothing to run"),
        ("source: {from_file: spec.yaml}", "display takes events, but from_file gives bytes"),
        ("\nsink: reslt", r"spec\.yaml, line 2, sink: Unknown sink"),
    ],
)
def test_mistakes(run, spec, says):
    with pytest.raises(MisuseError, match=says):
        run(spec)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        (["a"], "NAME=VALUE"),
        (["a=1", "a=2"], "twice"),
        (["input=1"], "cannot be named input"),
        (["a=-"], "no text for a"),
        (["a=1"], r"no value for \{b\}"),
    ],
)
def test_mistakes_in_values(run, settings, says):
    with pytest.raises(MisuseError, match=says):
        run(TEMPLATE, *(f"--set={setting}" for setting in settings))
