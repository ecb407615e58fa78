"""Gemini's streamGenerateContent, on Google AI and on Vertex."""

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
