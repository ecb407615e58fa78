"""The `%%rxllm` cell magic, whose cell is a spec. `%load_ext rxllm` installs it."""

from functools import partial
from typing import Any

from rxllm.pipelines.pipeline import Pipeline
from rxllm.pipelines.specs.location import SpecError
from rxllm.pipelines.specs.text import looks_like_toml
from rxllm.protocol.errors import MisuseError, StreamError
from rxllm.sinks.display import display, last_displayed

_HELP = """Runs the YAML or TOML spec in this cell, and shows the answer as it arrives.

%%rxllm [-i NAME] [-o NAME] [-p NAME] [--draw]

-i, --input NAME     take the input from this variable
-o, --output NAME    store the result in this variable
-p, --pipeline NAME  store the Pipeline in this variable
--draw               draw the pipeline, and do not run it. A spec with no source is always drawn.
"""


def load_ipython_extension(shell: Any) -> None:
    magic = partial(_run_cell, shell)
    magic.__doc__ = _HELP
    shell.register_magic_function(magic, "cell", "rxllm")


def _run_cell(shell: Any, line: str, cell: str) -> Any:
    from IPython.core.error import UsageError

    try:
        return _run(_arguments(line), cell, shell.user_ns)
    except SpecError as error:  # shown with no traceback. The cell's first line is the magic's own.
        raise UsageError(SpecError(error.why, None, error.line and error.line + 1, error.path)) from None
    except _BadLine as error:
        raise UsageError(f"{error}\n\n{_HELP}") from None


def _run(options: Any, cell: str, variables: dict[str, Any]) -> Any:
    pipeline = Pipeline.from_toml(cell) if looks_like_toml(cell) else Pipeline.from_yaml(cell)
    if options.pipeline:
        variables[options.pipeline] = pipeline
    if options.draw or not (pipeline.has_source or options.input or options.output):
        return pipeline
    if not pipeline.has_source:
        raise _BadLine("This spec has no source, so it cannot run. -p stores the pipeline itself.")
    if options.input and options.input not in variables:
        raise _BadLine(f"There is no variable named {options.input}.")
    if pipeline.needs_input and not options.input:
        raise _BadLine('Give the source an "input", or name a variable with -i.')
    pipeline = pipeline.with_default_sink(display)
    try:
        value = pipeline.run(variables.get(options.input))
    except (StreamError, KeyboardInterrupt) as error:
        if options.output:  # or else the answer of an earlier run would pass for this one's
            shown = last_displayed() if pipeline.sink_name == "display" else None
            variables[options.output] = error.partial if isinstance(error, StreamError) else shown
        raise
    if options.output:
        variables[options.output] = value
    return None if options.output or pipeline.sink_name in ("display", "terminal") else value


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
