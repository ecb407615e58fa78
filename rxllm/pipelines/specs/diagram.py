"""Draws a pipeline, as text and as HTML. Options are shown only where they are known to hold no key."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import NamedTuple

from rxllm.catalog.model import Model
from rxllm.pipelines.specs import guards
from rxllm.pipelines.specs.calls import Invocation, item_types
from rxllm.pipelines.specs.registry import entry_of, listener_name
from rxllm.pipelines.specs.values import describe_items
from rxllm.pipelines.specs.writer import construction_of, given_options, is_sink, name_of
from rxllm.protocol.transcript import Transcript
from rxllm.render.terminal import printable
from rxllm.tools import Tool

_WIDEST = 300

# The text takes the page's colour and the fills are translucent, so one set of styles suits every theme.
_COLOURS = {"source": "46,160,110", "operator": "70,130,220", "sink": "215,130,40"}
_MONO = "font-family:ui-monospace,Menlo,Consolas,monospace"


class Box(NamedTuple):
    role: str
    name: str
    options: dict[str, str]
    gives: str

    def __str__(self) -> str:
        return f"{self.name}({_listed(self.options)})"


def boxes(source: object, operators: Sequence[object]) -> list[Box]:
    drawn = [] if source is None else [_box("source", source)]
    return drawn + [_box("sink" if is_sink(part) else "operator", part) for part in operators]


def _box(role: str, part: object) -> Box:
    call = Invocation.of(part)
    options = _shown_options(call) if call and entry_of(call.function) else {}
    gives = describe_items(item_types(call.function)[1]) if call else ""
    short = {
        name: text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..." for name, text in options.items()
    }
    return Box(role, printable(name_of(part)), short, gives)


def _shown_options(call: Invocation) -> dict[str, str]:
    shown = _shown_items(given_options(call))
    if call.name == "redact":  # a pattern may be the secret itself
        shown["patterns"] = "..."
    elif call.name == "fake":
        shown["replies"] = f"<{len(call.options.get('replies', ()))} scripted>"
    return shown


def _shown_items(items: Mapping[object, object] | dict[str, object]) -> dict[str, str]:
    return {
        printable(str(name)): "..." if guards.is_secret(str(name)) else _shown(value)
        for name, value in items.items()
    }


def _listed(options: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={text}" for name, text in options.items())


def _shown(value: object) -> str:
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    if value is None or isinstance(value, int | float | Decimal):
        return str(value)
    if isinstance(value, guards.LocalPath | PurePath):
        return _shown(str(value) if isinstance(value, PurePath) else value.text)
    if isinstance(value, re.Pattern):
        return f"regex({_shown(value.pattern)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value[:_WIDEST]))}]"
    if isinstance(value, Mapping):
        return f"{{{_listed(_shown_items(value))}}}"
    if isinstance(value, Transcript):
        return f"<{len(value)} messages>"
    if construction := construction_of(value):
        return f"{name_of(construction)}({_listed(_shown_options(construction))})"
    if (call := Invocation.of(value)) and entry_of(call.function):
        return str(_box("operator", value))
    if isinstance(value, Model):
        return _shown(value.name)
    if name := listener_name(value):
        return name
    return value.name if isinstance(value, Tool) else f"<{printable(name_of(value))}>"


def as_text(drawn: Sequence[Box]) -> str:
    lines = []
    for box in drawn:
        lines.append(f"{box.role:<10}{box.name}")
        lines += [f"{'':<12}{name} = {text}" for name, text in box.options.items()]
        lines.append(f"  | {box.gives}".rstrip())
    return "\n".join(lines[:-1]) or "(an empty pipeline)"


def as_html(drawn: Sequence[Box]) -> str:
    from html import escape

    rows = []
    for box in drawn:
        colour = _COLOURS[box.role]
        options = "".join(
            f'<div style="{_MONO};font-size:12px;overflow-wrap:anywhere;padding-left:2ch;text-indent:-2ch">'
            f'<span style="opacity:.7">{escape(name)}</span> {escape(text)}</div>'
            for name, text in box.options.items()
        )
        rows += [
            f'<div style="padding:6px 12px;border-radius:6px;border:1px solid rgba({colour},.55);'
            f'border-left:4px solid rgb({colour});background-color:rgba({colour},.1)">'
            f'<span style="float:right;margin-left:32px;font-size:11px;opacity:.7">{box.role}</span>'
            f'<div style="{_MONO};font-weight:600;overflow-wrap:anywhere">{escape(box.name)}</div>'
            f"{options}</div>",
            f'<div style="padding:1px 16px;font-size:11px;opacity:.7">&darr;&ensp;{escape(box.gives)}</div>',
        ]
    # The classes keep Jupyter from typesetting what stands between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="display:inline-block;min-width:260px;'
        'max-width:560px;font-family:system-ui,sans-serif;font-size:13px;line-height:1.5;text-align:left">'
        f"{''.join(rows[:-1]) or as_text(())}</div>"
    )
