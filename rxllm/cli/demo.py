"""Replay a recorded answer through the whole pipeline, with no key and no network."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.resources import files

from rxllm import operators as ops
from rxllm import pipelines, sinks, sources


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--fast", action="store_true", help="do not pause between events")


def run(options: Namespace) -> int:
    def paced() -> Iterator[bytes]:
        for line in files("rxllm.cli").joinpath("demo.sse").read_bytes().splitlines(keepends=True):
            time.sleep(0 if options.fast else 0.015)
            yield line

    print("A recording of SmolLM2-135M-Instruct on llama.cpp, asked for the weather in Paris:\n")
    sources.from_bytes(paced()).pipe(
        pipelines.decode("openai-chat"), ops.check_protocol(), sinks.terminal()
    ).run()
    return 0
