import io
import json
import signal
import subprocess
import sys

import pytest

from rxllm.cli import main
from rxllm.wires.capture import detect_wire
from tests.support.bodies import answer, words
from tests.support.server import Answer
from tests.support.shared import files, load


def chat_with(server):
    return ["chat", "openai/m", "--wire", "openai-chat", "--base-url", server.url]


def test_demo_shows_text_a_tool_call_and_usage(capsys):
    assert main(["demo", "--fast"]) == 0
    shown = capsys.readouterr()
    assert shown.out.split("\n\n", 1)[1].strip()
    assert '-> get_weather({"city":"Paris"})' in shown.err
    assert "tokens out" in shown.err


def test_chat_adds_standard_input_to_the_prompt(server, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffcafé".encode())))
    assert main([*chat_with(server.answer(answer("Hi"))), "Read", "this"]) == 0
    assert capsys.readouterr().out == "Hi\n"
    assert server.requests[0].json["messages"] == [{"role": "user", "content": "Read this\n\ncafé"}]


def test_chat_without_a_key_says_which(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert main(["chat", "anthropic/claude-sonnet-4-5", "Hi"]) == 1
    assert "ANTHROPIC_API_KEY" in capsys.readouterr().err


def test_ctrl_c_keeps_what_arrived(server):
    server.answer(Answer(words("So far"), then="stall"))
    command = [sys.executable, "-m", "rxllm", *chat_with(server), "Hi"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.read(6) == b"So far"
        process.send_signal(signal.SIGINT)
        assert (process.wait(10), process.stderr.read().strip()) == (130, b"[cancelled]")


def test_decode_prints_events_or_the_message(tmp_path, capsys):
    (path := tmp_path / "capture").write_bytes(b"HTTP/2 200\r\nserver: x\r\n\r\n" + answer("a\x9b"))
    assert main(["decode", str(path)]) == 0
    assert capsys.readouterr().out.splitlines()[2] == '{"type":"text.delta","index":0,"delta":"a\\u009b"}'
    assert main(["decode", "--message", str(path)]) == 0
    assert json.loads(capsys.readouterr().out)["content"] == [{"type": "text", "text": "a\x9b"}]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (words("a"), "truncated-stream"),
        (b"Dear diary", "not a response"),
        (answer().decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_decode_names_what_is_wrong(tmp_path, capsys, content, why):
    (tmp_path / "capture").write_bytes(content)
    assert main(["decode", str(tmp_path / "capture")]) == 1
    assert why in capsys.readouterr().err


@pytest.mark.parametrize("path", files("corpus/[abcgo]*/*--*.json"))
def test_the_wire_of_a_recording_is_worked_out(path):
    case, body = load(path)
    assert detect_wire(body) == case["wire"]
