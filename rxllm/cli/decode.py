"""Print a captured response as events, or as its message."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rxllm import pipelines, sinks, sources
from rxllm.protocol.errors import StreamError
from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import dumps
from rxllm.render.terminal import escaped_json
from rxllm.wires.capture import body_of, detect_wire


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help='a response body, or "-" for standard input')
    parser.add_argument("--wire", help="by default, it is worked out from the content")
    parser.add_argument("--message", action="store_true", help="print the message, not one event a line")
    parser.add_argument("--raw", action="store_true", help="include the provider's own events")


def run(options: Namespace) -> int:
    body = body_of(sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes())
    decode = pipelines.decode(options.wire or detect_wire(body), include_raw=options.raw)
    for event in sinks.iterate(sources.from_bytes(body).pipe(decode)):
        if not options.message:
            print(escaped_json(dumps(event)))
        elif isinstance(event, StepEnd):
            # The parts' timings would say only how fast the file was read.
            content = tuple(replace(part, timing=None) for part in event.message.content)
            print(escaped_json(msgspec.json.format(dumps(replace(event.message, content=content)))))
        if isinstance(event, StepEnd) and event.error:
            raise StreamError(event.error)
    return 0
