"""The `%%rxllm` cell magic, whose cell is a spec. `%load_ext rxllm` installs it."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from rxllm.pipelines.pipeline import Pipeline, loaded, parts_of
from rxllm.pipelines.specs.calls import Invocation, prompted, within
from rxllm.pipelines.specs.location import SpecError, SpecLocation
from rxllm.pipelines.specs.placeholders import Filler, how_to_make_text
from rxllm.pipelines.specs.text import looks_like_toml, parse_toml, parse_yaml
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Transcript, normalize
from rxllm.sinks.display import display, last_displayed

_HELP = """Runs the YAML or TOML spec in this cell, and shows the answer as it arrives.

%%rxllm [-i NAME] [-o NAME] [-p NAME] [--draw]

-i, --input NAME     take the input from this variable
-o, --output NAME    store the result in this variable
-p, --pipeline NAME  store the Pipeline in this variable
--draw               draw the pipeline, and do not run it. A spec with no source is always drawn.

{name} in an input or a system prompt is filled from the variable of that name. The spec can also name
the notebook's functions and event targets.
"""
_SHOWING_SINKS = ("display", "terminal")
_USE_LOOP = (
    'chat offers its tools to the model, but does not run them. Write "loop" in place of "chat" to run them.'
)


def load_ipython_extension(shell: Any) -> None:
    """Installs `%%rxllm`. IPython calls this for `%load_ext rxllm`.

    Args:
        shell: The IPython shell.

    Example:
        ```python
        from IPython import get_ipython

        import rxllm

        if shell := get_ipython():
            rxllm.load_ipython_extension(shell)
        ```
    """
    magic = partial(_run_cell, shell)
    magic.__doc__ = _HELP
    shell.register_magic_function(magic, "cell", "rxllm")


def _run_cell(shell: Any, line: str, cell: str) -> Any:
    from IPython.core.error import UsageError  # which IPython shows with no traceback

    try:
        options, variables = _arguments(line), _users_variables(shell)
        parse = parse_toml if looks_like_toml(cell) else parse_yaml
        pipeline = loaded(*parse(cell, SpecLocation(variables=variables)))
        if options.pipeline:
            shell.user_ns[options.pipeline] = pipeline
        if options.draw or not (pipeline.has_source or options.input or options.output):
            return pipeline
        input = _input(pipeline, options.input, shell.user_ns)
        pipeline = _filled(pipeline, variables).with_default_sink(display)
        _check_tools_will_run(pipeline)
    except SpecError as error:  # the cell's first line is the magic's own
        raise UsageError(SpecError(error.why, None, error.line and error.line + 1, error.path)) from None
    except _BadLine as error:
        raise UsageError(f"{error}\n\n{_HELP}") from None
    except MisuseError as error:
        raise UsageError(error) from None
    return _run(pipeline, input, options.output, shell.user_ns)


def _users_variables(shell: Any) -> dict[str, Any]:
    """Without those that IPython itself defines, such as `In` and `exit`."""
    ipythons = getattr(shell, "user_ns_hidden", {})
    return {
        name: value
        for name, value in shell.user_ns.items()
        if not (name in ipythons and ipythons[name] is value)
    }


def _input(pipeline: Pipeline[Any, Any], name: str | None, variables: Mapping[str, Any]) -> Transcript | None:
    if not pipeline.has_source:
        raise _BadLine("This spec has no source, so it cannot run. -p stores the pipeline itself.")
    if name is None:
        if pipeline.needs_input:
            raise _BadLine('Give the source an "input", or name a variable with -i.')
        return None
    if name not in variables:
        raise _BadLine(f"There is no variable named {name}.")
    calls, value = prompted(parts_of(pipeline)), variables[name]
    if not calls:
        raise MisuseError("This spec's source takes no input. Remove -i.")
    if any(call.options.get("input") is not None for call in calls):
        raise MisuseError(
            f'-i {name} would replace the spec\'s own "input". Remove -i, and write {{{name}}} in the input '
            "where its text belongs."
        )
    # Any iterable would be read as messages: a DataFrame by its column names, and a generator only once.
    if not (
        isinstance(value, str | Message | Transcript | list | tuple | dict) or hasattr(value, "model_dump")
    ):
        raise MisuseError(
            f"-i takes text or messages, and {name} is a {type(value).__name__}. "
            f"{how_to_make_text(name, value)} To ask once for each row, use pipelines.batch."
        )
    if not (value.strip() if isinstance(value, str) else value):
        raise MisuseError(f"{name} is empty, so there is nothing to ask.")
    return normalize(value)


def _filled(pipeline: Pipeline[Any, Any], variables: Mapping[str, Any]) -> Pipeline[Any, Any]:
    filler = Filler(variables, from_notebook=True, replaces_input=False)
    source, *operators = filler.filled(parts_of(pipeline))
    return Pipeline(*operators, source=source)


def _check_tools_will_run(pipeline: Pipeline[Any, Any]) -> None:
    """Catches a spec whose tools would never run.

    It only warns if the sink gives a value, since the user may want the calls themselves.
    """
    calls = [each for each in within(parts_of(pipeline)) if isinstance(each, Invocation)]
    offers_tools = any(call.name == "chat" and call.options.get("tools") for call in calls)
    if offers_tools and not any(call.name in ("loop", "run_tools") for call in calls):
        if pipeline.sink_name in _SHOWING_SINKS:
            raise MisuseError(f"{_USE_LOOP} To get only the calls, add sink: final_message.")
        print(_USE_LOOP, file=sys.stderr)


def _run(
    pipeline: Pipeline[Any, Any], input: Transcript | None, output: str | None, variables: dict[str, Any]
) -> Any:
    try:
        value = pipeline.run(input)
    except (Exception, KeyboardInterrupt) as error:
        if output:  # or else the answer of an earlier run would pass for this one's
            was_shown = isinstance(error, KeyboardInterrupt) and pipeline.sink_name == "display"
            variables[output] = last_displayed() if was_shown else getattr(error, "partial", None)
        raise
    if output:
        variables[output] = value
    return None if output or pipeline.sink_name in _SHOWING_SINKS else value


class _BadLine(MisuseError):
    pass


def _arguments(line: str) -> Any:
    from argparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for option in ("input", "output", "pipeline"):
        parser.add_argument(f"-{option[0]}", f"--{option}")
    parser.add_argument("--draw", action="store_true")
    try:
        options, unknown = parser.parse_known_args(line.partition("#")[0].split())
    except ArgumentError as error:
        raise _BadLine(error) from None
    if unknown:
        raise _BadLine(f"unrecognized arguments: {' '.join(unknown)}")
    for name in filter(None, (options.input, options.output, options.pipeline)):
        if not name.isidentifier():
            raise _BadLine(f"{name!r} is not the name of a variable.")
    return options
