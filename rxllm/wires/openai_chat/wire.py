"""Puts this wire together from its parts."""

import re

from rxllm.wires.openai_chat.request import encode
from rxllm.wires.openai_chat.response import ChatTranslator
from rxllm.wires.wire import Wire

WIRE = Wire(
    name="openai-chat", encode=encode, translator=ChatTranslator, signature=re.compile(rb'"choices"\s*:')
)
