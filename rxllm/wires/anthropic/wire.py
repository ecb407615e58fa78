"""Puts this wire together from its parts."""

import re

from rxllm.wires.anthropic.request import encode
from rxllm.wires.anthropic.response import MessagesTranslator
from rxllm.wires.wire import Wire

WIRE = Wire(
    name="anthropic",
    encode=encode,
    translator=MessagesTranslator,
    key_header="x-api-key",
    signature=re.compile(rb'"type"\s*:\s*"(message_start|content_block_\w+)"|"stop_sequence"\s*:'),
)
