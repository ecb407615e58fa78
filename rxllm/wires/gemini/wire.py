"""Puts this wire together from its parts."""

import re

from rxllm.wires.gemini.request import encode
from rxllm.wires.gemini.response import GeminiTranslator
from rxllm.wires.wire import Wire

WIRE = Wire(
    name="gemini",
    encode=encode,
    translator=GeminiTranslator,
    key_header="x-goog-api-key",
    signature=re.compile(rb'"(candidates|promptFeedback|usageMetadata)"\s*:'),
)
