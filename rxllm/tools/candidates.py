"""Finds the JSON in an answer that has reasoning, prose or a Markdown fence around it."""

import re

from rxllm.protocol.json import STRING

_THINK = r"(?:think|thinking|thought|reasoning)"
_LEADING_THOUGHT = re.compile(rf"\s*<({_THINK})>.*?(?:</\1>|\Z)", re.DOTALL)
_LANDMARK = re.compile(
    rf"""
    <(?P<tag>{_THINK})>.*?(?:</(?P=tag)>|\Z)
    | (?P<end_of_thought></{_THINK}>)  # some chat templates put the opening tag in the prompt
    | (?<!`)(?P<ticks>`{{3,}}+)(?P<language>[\w+-]*+)[ \t\r]*+\n(?P<code>.*?)(?:(?P=ticks)[ \t\r]*+$|\Z)
    | (?P<json>\{{|\[(?=\s*+[\[{{"])|^[ \t]*+\[(?=[^\[\]]*+\][ \t\r]*+$))  # "[1]" in a sentence is a citation
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_STRING_OR_BRACKET = re.compile(rf"{STRING.pattern}|(?P<open>[\[{{])|(?P<close>[\]}}])", re.DOTALL)


def after_thought(text: str) -> str:
    """The text without the `<think>` block that it starts with, if it does."""
    thought = _LEADING_THOUGHT.match(text)
    return text[thought.end() :] if thought else text


def candidates_in(text: str) -> list[str]:
    """Each stretch that may be meant as the answer, even if it is malformed. None lies inside another."""
    found: list[str] = []
    position = 0
    while mark := _LANDMARK.search(text, position):
        position = mark.end()
        if mark["end_of_thought"]:
            found.clear()
        elif mark["ticks"] and _is_json_block(mark["language"], mark["code"]):
            found.append(mark["code"])
        elif mark["json"]:
            position = _end_of_brackets(text, mark.start())
            if not re.fullmatch(r"\{\w+\}", stretch := text[mark.start() : position]):  # a placeholder
                found.append(stretch)
    return found


def _is_json_block(language: str, code: str) -> bool:
    if language:
        return language.lower().startswith("json")
    return bool(re.match(r'\s*(?:[\[{"\d-]|true|false|null)', code))


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token["open"]:
            depth += 1
        elif token["close"]:
            depth -= 1
            if depth == 0:
                return token.end()
    return len(text)
