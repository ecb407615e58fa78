from argparse import Namespace

import pytest

from rxllm import MisuseError
from rxllm.cli import models


def lines(capsys, filter):
    assert models.run(Namespace(filter=filter)) == 0
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_it_says_which_keys_are_set_and_shows_none(capsys, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "secret")
    shown = lines(capsys, "")
    assert "google gemini GEMINI_API_KEY is set" in shown
    assert "anthropic anthropic ANTHROPIC_API_KEY is not set" in shown
    assert "ollama ollama OLLAMA_API_KEY is optional" in shown
    assert any(line.startswith("bedrock ") and "set AWS_REGION" in line for line in shown)
    assert "secret" not in str(shown)


def test_a_filter_lists_models(capsys):
    assert lines(capsys, "Anthropic/Claude-Haiku-4-5") == [
        "PROVIDER WIRE KEY NOTE",
        "anthropic anthropic ANTHROPIC_API_KEY is not set",
        "",
        "MODEL WINDOW $/M IN $/M OUT",
        "anthropic/claude-haiku-4-5 200,000 1.00 5.00",
    ]


def test_a_provider_without_prices(capsys):
    assert lines(capsys, "vllm") == ["PROVIDER WIRE KEY NOTE", "vllm openai-chat VLLM_API_KEY is optional"]


def test_no_match_suggests_a_name():
    with pytest.raises(MisuseError, match="Did you mean 'anthropic'"):
        models.run(Namespace(filter="antropic"))
