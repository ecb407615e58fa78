"""Puts this wire together from its parts."""

import re

from rxllm.wires.openai_responses.background import ResponsesDeferral
from rxllm.wires.openai_responses.request import encode
from rxllm.wires.openai_responses.response import ResponsesTranslator
from rxllm.wires.wire import Wire

WIRE = Wire(
    name="openai-responses",
    encode=encode,
    translator=ResponsesTranslator,
    deferral=ResponsesDeferral(),
    signature=re.compile(rb'(?m)^event: ?response\.|"type"\s*:\s*"response\.|"object"\s*:\s*"response"'),
)
