"""The ways in which models' chat templates write a tool call.

Hermes     <tool_call>{"name": "f", "arguments": {...}}</tool_call>
Qwen       <tool_call><function=f><parameter=a>1</parameter></function></tool_call>
MiniMax    <minimax:tool_call><invoke name="f"><parameter name="a">1</parameter></invoke></minimax:tool_call>
DeepSeek   the same, with DSML between full-width bars in each tag, and string="true" on strings
Mistral    [TOOL_CALLS][{"name": "f", "arguments": {...}}], or [TOOL_CALLS]f[CALL_ID]id[ARGS]{...}
Llama      {"name": "f", "parameters": {...}}, <function=f>{...}</function>, [f(a=1)],
           or <|python_tag|>f.call(a=1)
harmony    <|channel|>commentary to=functions.f<|message|>{...}<|call|>, whose header `written_calls` reads

Models mix these up, so any wrapper may hold any form of call.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from rxllm.protocol.arguments import parse_leniently, read_call
from rxllm.protocol.json import JsonError, dumps
from rxllm.protocol.parts import CUT_OFF
from rxllm.text.argument_types import PYTHON_ERRORS, Schema, Untyped, parsed, python_expression, python_value
from rxllm.text.cursor import Cursor, Reading

_NAME = r"[\w.:-]{1,128}"
_GAP = r"\s{0,64}"
_DSML = "[|\uff5c]{1,2}DSML[|\uff5c]{1,2} ?"
_PREFIX = rf"(?:{_DSML}|[a-z]{{1,16}}:)?"
_WRAPPER_TAG = rf"(?:{_PREFIX}(?:tool_calls?|function_calls)|{_DSML}calls)>"
_WRAPPER = rf"<{_WRAPPER_TAG}|\[TOOL_CALLS\]|<\|python_(?:tag|start)\|>"
CLOSER = rf"</{_WRAPPER_TAG}|<\|(?:python_end|eom_id|eot_id|call)\|>"

_FUNCTION = rf"""<(?:function=|{_PREFIX}invoke name=)["']?(?P<name>{_NAME})["']? ?>"""
_FUNCTION_END = rf"</{_PREFIX}(?:function|invoke)>"
_PARAMETER = (
    rf"""<(?:(?P<on_own_lines>parameter=)|{_PREFIX}parameter name=)["']?(?P<key>[^"'<>\n]{{1,128}})["']?"""
    r"""(?: string="(?P<is_string>true|false)")? ?>"""
)
_PARAMETER_END = rf"</{_PREFIX}parameter>"
_MISTRAL = rf"(?P<name>{_NAME})(?:\[CALL_ID\]\w{{0,64}})?(?:\[ARGS\]|(?=\{{))"
_JSON = rf"(?:\[{_GAP})?\{{"
_BARE_JSON = (
    rf'{_JSON}{_GAP}(?:"(?:type|id)"{_GAP}:{_GAP}"[^"]{{0,64}}"{_GAP},{_GAP}){{0,2}}'
    rf'(?:"name"{_GAP}:{_GAP}"(?P<name>{_NAME})"|"(?:arguments|parameters|function)"{_GAP}:)'
)
_PYTHON_LIST = rf"\[{_GAP}(?P<name>{_NAME})\("
_PYTHON_CALL = rf"(?P<name>{_NAME})\("

SPACE = re.compile(r"\s+")
_BETWEEN_CALLS = re.compile(r"[\s;}]+")
_NOT_A_TAG = re.compile(r"[^<]+")
_OUTSIDE_STRINGS = re.compile(r"""[^"'<{}\[\]()]+""")
_INSIDE_STRINGS = re.compile(r"""[^"'\\]+""")
_NAME_KEY = re.compile(r"""["']name["']\s*:\s*["']([^"']+)["']""")
_ARGUMENTS_KEY = re.compile(r"""["'](?:arguments|parameters)["']\s*:\s*""")
_CALL_KEYS = {"name", "arguments", "parameters", "id", "type"}


class Written(NamedTuple):
    """A call as it was written. `name` is `None` if it is no call, and empty if the cut came before it."""

    name: str | None
    markup: str
    arguments: dict[str, Any] | None = None
    error: str | None = None
    arguments_text: str = ""  # if they could not be read


class CallParser:
    def __init__(self, cursor: Cursor, declared: Mapping[str, Schema]) -> None:
        self._cursor, self._declared = cursor, declared

    def block(self, allows_bare: bool) -> Reading[list[Written]]:
        """The calls that begin here, one after another. Bare calls are those that have no markup."""
        cursor = self._cursor
        opening = yield from cursor.accept(_WRAPPER)
        wrapper = opening[0] if opening else ""
        found: list[Written] = []
        if wrapper:
            yield from cursor.take_run(SPACE)
        cursor.ran_out = False
        while calls := (yield from self._calls(wrapper, allows_bare, is_first=not found)):
            found += calls
            if not wrapper:
                return found
            yield from cursor.take_run(_BETWEEN_CALLS)
            cursor.ran_out = False
        was_cut, cursor.ran_out = cursor.ran_out, False
        if not wrapper or (yield from cursor.accept(CLOSER)):
            return found
        if found and cursor.ran_out:  # only the closing tag is incomplete
            cursor.take()
        elif was_cut:
            rest = cursor.take()
            found.append(Written("", rest, error=CUT_OFF, arguments_text=rest))
        return found

    def _calls(self, wrapper: str, allows_bare: bool, is_first: bool) -> Reading[list[Written]]:
        cursor, start = self._cursor, len(self._cursor.taken)
        if tag := (yield from cursor.accept(_FUNCTION)):
            call = yield from self._function(tag["name"])
            return [call._replace(markup="".join(cursor.taken[start:]))]
        if wrapper == "[TOOL_CALLS]" and is_first and (tag := (yield from cursor.accept(_MISTRAL))):
            return [(yield from self.json_arguments(tag["name"]))]
        if not wrapper and not allows_bare:
            return []
        if (tag := (yield from cursor.peek(_JSON if wrapper else _BARE_JSON))) and self._may_be_declared(tag):
            return _json_calls(*(yield from self._bracketed('"')), is_bare=not wrapper)
        tag = yield from cursor.peek(_PYTHON_LIST)
        if not tag and "python" in wrapper and is_first:
            tag = yield from cursor.peek(_PYTHON_CALL)
        if tag and self._may_be_declared(tag):
            name = tag["name"].removesuffix(".call")
            return _python_calls(name, *(yield from self._bracketed("\"'")), is_bare=not wrapper)
        return []

    def _may_be_declared(self, opening: re.Match[str]) -> bool:
        """Text is held back only if it may be a call of a declared tool."""
        name = opening.groupdict().get("name")
        return name is None or name.removesuffix(".call") in self._declared

    def json_arguments(self, name: str) -> Reading[Written]:
        yield from self._cursor.take_run(SPACE)
        text, was_cut = yield from self._bracketed('"', only_if="{")
        call = read_call("", name, text)
        if was_cut or call.error:
            return Written(name, name + text, None, CUT_OFF if was_cut else call.error, text)
        return Written(name, name + text, call.arguments)

    def _function(self, name: str) -> Reading[Written]:
        cursor, start = self._cursor, len(self._cursor.taken)
        yield from cursor.take_run(SPACE)
        if (yield from cursor.next_character()) == "{":
            call = yield from self.json_arguments(name)
            yield from cursor.take_run(SPACE)
            if not (yield from cursor.accept(_FUNCTION_END)) and cursor.ran_out:
                cursor.take()
            return call
        arguments: dict[str, Any] = {}
        missing = set(self._declared.get(name, {}).get("properties") or ())
        while tag := (yield from cursor.accept(_PARAMETER)):
            missing.discard(tag["key"])
            text = yield from self._parameter_text(missing)
            if tag["on_own_lines"]:
                text = text.removeprefix("\n").removesuffix("\n")
            if tag["is_string"] is None:
                arguments[tag["key"]] = Untyped(text)
            else:
                arguments[tag["key"]] = text if tag["is_string"] == "true" else parsed(text)
        if (yield from cursor.accept(_FUNCTION_END)):
            return Written(name, "", arguments)
        if not arguments and not cursor.ran_out:  # prose that mentions the tag
            return Written(None, "")
        cursor.take()
        return Written(name, "", None, CUT_OFF, "".join(cursor.taken[start:]))

    def _parameter_text(self, missing: set[str]) -> Reading[str]:
        """A closing tag ends the value only if the call goes on after it, since a value may quote one."""
        cursor, start = self._cursor, len(self._cursor.taken)
        while True:
            yield from cursor.take_run(_NOT_A_TAG)
            end = len(cursor.taken)
            if (yield from cursor.accept(_PARAMETER_END)):
                yield from cursor.take_run(SPACE)
                if (yield from cursor.peek(f"{_PARAMETER}|{_FUNCTION_END}")):
                    break
            elif (tag := (yield from cursor.peek(_PARAMETER))) and tag["key"] in missing:
                break  # the model left the closing tag out
            elif not cursor.take(1):
                break
        return "".join(cursor.taken[start:end])

    def _bracketed(self, quotes: str, only_if: str = "") -> Reading[tuple[str, bool]]:
        """The text up to the closing bracket, or up to a tag; and whether it was cut off."""
        cursor, start = self._cursor, len(self._cursor.taken)
        if only_if and (first := (yield from cursor.next_character())) != only_if:
            return "", not first
        depth, quote = 0, ""
        while True:
            yield from cursor.take_run(_INSIDE_STRINGS if quote else _OUTSIDE_STRINGS)
            character = yield from cursor.next_character()
            if not character or (character == "<" and not quote):
                break
            cursor.take(1)
            if character == "\\":
                yield from cursor.next_character()
                cursor.take(1)
            elif quote:
                quote = "" if character == quote else quote
            elif character in quotes:
                quote = character
            elif character in "{[(":
                depth += 1
            elif character in ")]}" and (depth := depth - 1) == 0:
                break
        return "".join(cursor.taken[start:]), not character


def _json_calls(text: str, was_cut: bool, is_bare: bool) -> list[Written]:
    try:
        value = parse_leniently(text)
    except JsonError as error:
        value = parsed(text)  # some models write a Python dict
        if isinstance(value, str):
            name, key = _NAME_KEY.search(text), _ARGUMENTS_KEY.search(text)
            is_a_call = (name and key) if is_bare else (name or was_cut)
            if not is_a_call:
                return [Written(None, text)]
            why = CUT_OFF if was_cut else f"The call is not valid JSON: {error}"
            return [Written(name[1] if name else "", text, None, why, text[key.end() :] if key else "")]
    if isinstance(value, list):
        return [_json_call(each, dumps(each).decode(), is_bare) for each in value]
    return [_json_call(value, text, is_bare)]


def _json_call(value: Any, markup: str, is_bare: bool) -> Written:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(name := value.get("name"), str) or not name:
        return Written(None, markup)
    has_arguments = "arguments" in value or "parameters" in value
    if is_bare and not (has_arguments and value.keys() <= _CALL_KEYS):  # data, or a tool's description
        return Written(None, markup)
    flat = {key: item for key, item in value.items() if key != "name"}
    arguments = value.get("arguments", value.get("parameters")) if has_arguments else flat
    call = read_call("", name, arguments if isinstance(arguments, str) else dumps(arguments).decode())
    return Written(name, markup, call.arguments, call.error, call.arguments_text)


def _python_calls(name: str, text: str, was_cut: bool, is_bare: bool) -> list[Written]:
    try:
        tree = python_expression(text)
        return [_python_call(node) for node in (tree.elts if isinstance(tree, ast.List) else [tree])]
    except (JsonError, *PYTHON_ERRORS):
        why = CUT_OFF if was_cut else "The arguments are not all named, literal values."
        return [Written(None if is_bare and not was_cut else name, text, None, why, text.partition("(")[2])]


def _python_call(node: ast.expr) -> Written:
    if not isinstance(node, ast.Call) or node.args or not all(each.arg for each in node.keywords):
        raise ValueError
    arguments = {str(each.arg): python_value(each.value) for each in node.keywords}
    return Written(ast.unparse(node.func).removesuffix(".call"), ast.unparse(node), arguments)
