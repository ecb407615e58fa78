"""Puts this wire together from its parts."""

import re

from rxllm.wires.bedrock.event_stream import EventStreamFramer
from rxllm.wires.bedrock.request import encode
from rxllm.wires.bedrock.response import ConverseTranslator
from rxllm.wires.wire import Wire

WIRE = Wire(
    name="bedrock",
    encode=encode,
    translator=ConverseTranslator,
    framer=EventStreamFramer,
    signature=re.compile(rb':(event|exception|message)-type\x07|"output"\s*:\s*\{\s*"message"\s*:'),
)
