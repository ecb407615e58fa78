"""Run a pipeline from a YAML or TOML spec."""

import sys
from argparse import ArgumentParser, Namespace

import msgspec

from rxllm.pipelines.pipeline import Pipeline
from rxllm.protocol.errors import MisuseError, StreamError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Transcript
from rxllm.render.terminal import escaped_json, printable
from rxllm.render.timeline import Timeline
from rxllm.sinks.display import display


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `rxllm run` to its parser."""
    parser.add_argument("spec", help="a .yaml, .yml or .toml file")
    parser.add_argument("prompt", nargs="*", help="replaces the spec's input; piped text is added after it")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="fills {NAME} in the spec's input and system; a VALUE of - is read from standard input",
    )
    parser.add_argument("--check", action="store_true", help="check the spec and draw it, but do not run it")


def run(options: Namespace) -> int:
    """Runs the spec with the parsed arguments, and returns the exit status."""
    pipeline = Pipeline.from_file(options.spec)
    if options.check:
        _print(str(pipeline))
        return 0
    if not pipeline.has_source:
        raise MisuseError(f'{options.spec} has no "source", so there is nothing to run.')
    pipeline = pipeline.with_default_sink(display)
    values = _values(options.set)
    value = pipeline.run(_prompt(options.prompt, pipeline.needs_input), **values)
    if pipeline.sink_name not in ("terminal", "display"):
        _print(_as_text(value))
    for end in value.values() if isinstance(value, dict) else [value]:
        if isinstance(end, StepEnd) and end.error:
            raise StreamError(end.error)
    return 0


def _values(settings: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or not name.isidentifier():
            raise MisuseError(f"--set takes NAME=VALUE, not {setting!r}.")
        if name in values:
            raise MisuseError(f"--set gives {name} twice. Keep one.")
        if name == "input":
            raise MisuseError("A placeholder cannot be named input. Rename it.")
        values[name] = _standard_input() if value == "-" else value
        if value == "-" and not values[name].strip():
            raise MisuseError(f"Standard input has no text for {name}.")
    return values


def _standard_input() -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig")


def _prompt(words: list[str], needed: bool) -> str | None:
    """A spec that has its own input does not wait on a standard input that nobody asked it to read."""
    typed = " ".join(word for word in words if word != "-")
    reads = "-" in words or (bool(typed or needed) and not sys.stdin.isatty())
    piped = _standard_input() if reads else ""
    prompt = "\n\n".join(text for text in (typed, piped) if text.strip())
    if not prompt and (words or needed):
        raise MisuseError("The prompt is empty. Give it as an argument or on standard input.")
    return prompt or None


def _print(text: str) -> None:
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _as_text(value: object) -> str:
    if isinstance(value, Message):
        return printable(value.text or value.refusal)
    if isinstance(value, Timeline):
        return value.svg
    if isinstance(value, Transcript):
        return escaped_json(value.to_json().encode())
    try:
        return escaped_json(msgspec.json.format(dumps(value)))
    except TypeError:  # a user's own sink may give anything
        return printable(str(value))
