"""The `rxllm` command. Each subcommand is a module with a docstring, `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence

from rxllm import __version__
from rxllm.cli import chat, decode, demo, models, run, serve
from rxllm.protocol.errors import RxllmError
from rxllm.render.terminal import printable

_COMMANDS = (demo, chat, decode, models, run, serve)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="rxllm", description="Read LLM streams.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(module.__name__.rpartition(".")[2], help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    words = sys.argv[1:] if arguments is None else arguments
    # Only the subcommand's own parser can take options between its positional arguments.
    chosen = commands.choices.get(words[0]) if words else None
    options = chosen.parse_intermixed_args(words[1:]) if chosen else parser.parse_args(words)
    try:
        return int(options.run(options))
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (RxllmError, OSError, UnicodeError, ImportError) as error:
        print(f"rxllm: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
