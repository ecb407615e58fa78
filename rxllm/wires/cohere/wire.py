"""Puts this wire together from its parts."""

import re

from rxllm.wires.cohere.request import encode
from rxllm.wires.cohere.response import CohereTranslator
from rxllm.wires.wire import Wire

WIRE = Wire(
    name="cohere",
    encode=encode,
    translator=CohereTranslator,
    signature=re.compile(
        rb'"type"\s*:\s*"(message|content|tool-plan|tool-call)-(start|delta|end)"|"billed_units"\s*:'
        rb'|"finish_reason"\s*:\s*"(COMPLETE|TOOL_CALL|STOP_SEQUENCE)"'
    ),
)
