"""What there is to know about one wire."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from rxllm.parsing.machine import Framer
from rxllm.parsing.sse import SseFramer
from rxllm.wires.request import HttpRequest, Request
from rxllm.wires.translator import AnyTranslator


@dataclass(frozen=True, kw_only=True)
class Wire:
    name: str
    encode: Callable[[Request], HttpRequest]
    translator: type[AnyTranslator]
    framer: Callable[[int], Framer] = SseFramer  # takes the size limit of one event
    key_header: str = "authorization"  # which alone gets "Bearer " before the key
    signature: re.Pattern[bytes] | None = None  # finds this wire in a captured response
