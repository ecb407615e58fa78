"""YAML and TOML, to plain data and back."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import inf, isnan
from typing import Any

from rxllm.pipelines.specs.entries import SECTIONS
from rxllm.pipelines.specs.location import Keys, SpecLocation
from rxllm.pipelines.specs.yaml_tree import Node, TreeBuilder, on_line
from rxllm.protocol.errors import missing_extra

MAX_SIZE = 1024 * 1024
MAX_VALUES = 20_000
MAX_DEPTH = 40

# YAML 1.2's words and decimal numbers. By PyYAML's 1.1 rules, `off` is false, 010 is 8 and 1e-3 is text.
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None, ".inf": inf, "-.inf": -inf}
_NUMBER = re.compile(r"[-+]?([0-9][0-9_]{0,99}(?<!_)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?\Z")
_PROMPTS = ("input", "system", "content", "text", "instructions")
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]\\Z", re.DOTALL)


def plain(data: object, location: SpecLocation) -> Any:
    """A copy made of dicts, lists, text, numbers, booleans and `None`, and of a bounded size."""
    room = iter(range(MAX_VALUES))

    def copy(value: object, location: SpecLocation) -> Any:
        _check_size(room, location)
        if isinstance(value, Mapping):
            return {str(key): copy(item, location / str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, location / at) for at, item in enumerate(value)]
        if isinstance(value, float) and isnan(value):
            raise location.error("Expected a number, not nan.")
        if value is None or isinstance(value, str | int | float):
            return value
        raise location.error(f"A spec holds text, numbers, lists and mappings, not a {type(value).__name__}.")

    return copy(data, location)


def _check_size(room: Iterator[int], location: SpecLocation) -> None:
    if next(room, None) is None or len(location.keys) > MAX_DEPTH:
        raise replace(location, path="").error(
            f"A spec holds at most {MAX_VALUES:,} values, nested at most {MAX_DEPTH} deep."
        )


def _cleaned(text: str, location: SpecLocation) -> str:
    if not isinstance(text, str):
        raise location.error(
            f"Expected the text of a spec, not a {type(text).__name__}. See Pipeline.from_file."
        )
    if len(text) > MAX_SIZE:
        raise location.error("A spec is at most 1 MiB. Give a long input when you run it.")
    return text.removeprefix("\ufeff")


def _line(text: str, number: int) -> str:
    return "".join(text.split("\n")[number - 1 : number])


def looks_like_toml(text: str) -> bool:
    """Whether the first line that is not a comment is a TOML table or assignment."""
    first = re.search(r"^[^\S\n]*([^#\s].*)", text, re.MULTILINE)
    return bool(first and re.match(r"\[|[\w.]+\s*=", first[1]))


def parse_toml(text: str, location: SpecLocation) -> tuple[Any, SpecLocation]:
    """The data, and `location` unchanged, since TOML's parser does not give the lines of values."""
    import tomllib

    text = _cleaned(text, location)
    try:
        return tomllib.loads(text), location
    except RecursionError:
        raise location.error(f"A spec is nested at most {MAX_DEPTH} deep.") from None
    except ValueError as error:
        at = re.search(r" \(at line (\d+), column \d+\)", str(error))
        line = int(at[1]) if at else text.rstrip().count("\n") + 1
        why = f"This is not TOML: {str(error).partition(' (at ')[0]}."
        if re.search("overwrite|twice|Duplicate", why):
            why += " A key is given twice. Keep one."
        elif "Invalid value" in why:
            why += " Text goes in quotes, and true and false are in lower case."
        raise on_line(location, line).error(why, _line(text, line)) from None


def write_toml(data: dict[str, Any]) -> str:
    """The data as TOML, which cannot hold `None`."""
    import tomli_w

    _refuse_none(data, SpecLocation())
    return tomli_w.dumps(data)


def _refuse_none(value: object, location: SpecLocation) -> None:
    if value is None:
        raise location.error("TOML has no null. Dump this pipeline as YAML or as a dict.")
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_none(item, location / key)


def _yaml() -> Any:
    try:
        import yaml
    except ImportError:
        raise missing_extra("YAML", "yaml") from None
    return yaml


def parse_yaml(text: str, location: SpecLocation) -> tuple[Any, SpecLocation]:
    """The data, and a location that knows the line of each value."""
    yaml, text = _yaml(), _cleaned(text, location)
    document = _Document(yaml, text)
    location = replace(location, lines=document.lines)
    try:
        return document.read(location), location
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        if error.context_mark and "while scanning" in error.context:  # where the open quote or key began
            line = error.context_mark.line + 1
        why, written = f"This is not YAML: {error.problem}.", _line(text, line)
        if "\\t" in why:
            why = "YAML does not allow a tab here. Use spaces."
        elif "mapping values" in why:
            why += ' Check the indentation, and put text that holds ": " in quotes.'
            written += _line(text, line - 1)  # a key there that was read as text runs on into this line
        elif "block end" in why:
            why += " Check the indentation and the quotes. Text that starts with { goes in quotes."
        raise on_line(location, line).error(why, written) from None
    except yaml.reader.ReaderError as error:
        at = on_line(location, text.count("\n", 0, error.position) + 1)
        raise at.error(f"YAML does not allow the character U+{error.character:04X}.") from None


class _Document:
    """Turns a YAML text into data. The limits count each alias as a copy of its anchor's value."""

    def __init__(self, yaml: Any, text: str) -> None:
        self.lines: dict[Keys, int] = {}
        self._tree = TreeBuilder(yaml, text, partial(_check_size, iter(range(MAX_VALUES))))
        self._room = iter(range(MAX_VALUES))
        self._characters = 0

    def read(self, location: SpecLocation) -> Any:
        data = None
        for root in self._tree.documents(location):
            if data is None:
                data = self._value(_without_definitions(root), location)
            elif self._value(root, location) is not None:
                at = on_line(location, root.line)
                raise at.error("A spec is one YAML document. Remove the --- before this line.")
        return data

    def _value(self, node: Node, location: SpecLocation) -> Any:
        self.lines.setdefault(location.keys, node.line)
        _check_size(self._room, location)
        if isinstance(node.value, str):
            self._count_text(node.value, location)
            value = node.value if node.is_quoted else _unquoted(node.value, location)
            if isinstance(value, str | None) and _may_cut_a_prompt(node.comment, location):
                raise location.error(
                    f"YAML takes {node.comment.strip()!r} for a comment, so it would not be sent. "
                    "Put the text in quotes, or the comment on a line of its own."
                )
            return value
        if isinstance(node.value, list):
            return [self._value(item, location / at) for at, item in enumerate(node.value)]
        mapping = {}
        for name, (line, item) in node.value.items():
            self._count_text(name, location)
            at = location / name
            self.lines[at.keys] = line
            mapping[name] = self._value(item, at)
        return mapping

    def _count_text(self, text: str, location: SpecLocation) -> None:
        self._characters += len(text)
        if self._characters > MAX_SIZE:
            raise replace(location, path="").error("A spec is at most 1 MiB, with its aliases written out.")


def _may_cut_a_prompt(comment: str, location: SpecLocation) -> bool:
    """Whether what YAML reads as a comment may be the rest of a sentence, as in "order #12"."""
    option = next((key for key in reversed(location.keys) if isinstance(key, str)), "")
    if not comment or option not in _PROMPTS:
        return False
    if location.variables is not None:  # in a cell, a comment must stand apart from the text
        return not re.match(r"(\s{2,}|\t)#(?!\d)", comment)
    return bool(re.match(r" #[^\s#]|\s+#\d", comment))


def _without_definitions(root: Node) -> Node:
    """Leaves out the top-level keys that are only a place to put anchors, such as `defaults: &defaults`."""
    from difflib import get_close_matches

    if not isinstance(root.value, dict):
        return root
    # A key that is spelt like a section is kept, so that a typing mistake gets its error.
    kept = {
        name: (line, node)
        for name, (line, node) in root.value.items()
        if not _only_anchors(node) or get_close_matches(name.lower(), SECTIONS, cutoff=0.7)
    }
    return replace(root, value=kept)


def _only_anchors(node: Node) -> bool:
    if node.has_anchor or isinstance(node.value, str):
        return node.has_anchor
    items = node.value if isinstance(node.value, list) else [item for _, item in node.value.values()]
    return bool(items) and all(item.has_anchor for item in items)


def _unquoted(text: str, location: SpecLocation) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.match(text) and "__" not in text:
        return float(text) if re.search("[.eE]", text) else int(text)
    if _CURLY_QUOTED.match(text):
        raise location.error("These quotes would become part of the text.", text)
    return text


def write_yaml(data: dict[str, Any]) -> str:
    """The data as YAML that `parse_yaml` reads back unchanged."""
    yaml = _yaml()

    def represent(dumper: Any, text: str) -> Any:
        ambiguous = text.lower() in _WORDS or _NUMBER.match(text) or _CURLY_QUOTED.match(text)
        escaped = ambiguous or re.search("[\x85\u2028\u2029]", text)  # PyYAML folds these line breaks
        style = '"' if escaped else "|" if "\n" in text else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    dumper: Any = type("Dumper", (yaml.SafeDumper,), {})
    dumper.add_representer(str, represent)
    return str(yaml.dump(data, Dumper=dumper, sort_keys=False, allow_unicode=True))
