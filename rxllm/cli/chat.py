"""Stream a live answer."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from os import environ

from rxllm import operators as ops
from rxllm import sinks, sources
from rxllm.catalog.model import Model
from rxllm.catalog.models import default_models
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.reasoning import LEVELS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help='"provider/id"')
    parser.add_argument("prompt", nargs="*", help="text piped to standard input is added after it")
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument("--reasoning", choices=LEVELS)
    parser.add_argument("--max-tokens", type=int)
    parser.add_argument("--base-url", help="a server other than the provider's own")
    parser.add_argument("--key-env", metavar="NAME", help="the variable that holds the key for --base-url")
    parser.add_argument("--wire", help="a wire other than the provider's own")


def run(options: Namespace) -> int:
    model, typed = _model(options), " ".join(word for word in options.prompt if word != "-")
    piped = "" if typed and sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig")
    if not (prompt := "\n\n".join(text for text in (typed, piped) if text.strip())):
        raise MisuseError("The prompt is empty. Give it as an argument or on standard input.")
    stream = sources.chat(
        model, prompt, system=options.system, reasoning=options.reasoning, max_tokens=options.max_tokens
    )
    stream.pipe(ops.accumulate_cost(), sinks.terminal()).run()
    return 0


def _model(options: Namespace) -> Model:
    if options.key_env and options.key_env not in environ:
        raise MisuseError(f"{options.key_env} is not set.")
    key = environ[options.key_env] if options.key_env else "" if options.base_url else None
    return replace(
        default_models.find(options.model), base_url=options.base_url, wire=options.wire, api_key=key
    )
