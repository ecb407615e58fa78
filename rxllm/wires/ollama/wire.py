"""Puts this wire together from its parts."""

import re

from rxllm.parsing.ndjson import NdjsonFramer
from rxllm.wires.ollama.request import encode
from rxllm.wires.ollama.response import OllamaTranslator
from rxllm.wires.wire import Wire

WIRE = Wire(
    name="ollama",
    encode=encode,
    translator=OllamaTranslator,
    framer=NdjsonFramer,
    signature=re.compile(rb'"created_at"\s*:\s*"\d{4}-|"done"\s*:\s*(true|false)'),
)
