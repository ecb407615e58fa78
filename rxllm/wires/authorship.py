"""Whether a model wrote a message. Only then may it be sent the signatures and provider parts in it."""

import re
from functools import lru_cache

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ProviderPart, ToolCall
from rxllm.wires.request import Request

_GEMINI_API = {"google", "gemini"}  # two names for one provider


def written_by(message: Message, request: Request, wire: str) -> bool:
    """Whether the model of this request wrote the message, so that it can take back what it signed."""
    # A step that an operator ended knows its provider and model, but not its wire.
    same_wire = message.wire == wire if message.wire else message.provider is not None
    same_provider = (
        message.provider in (None, request.provider) or {message.provider, request.provider} == _GEMINI_API
    )
    if not (same_wire and same_provider):
        return False
    # A message decoded from saved bytes knows only the server's dated name for the model, or none.
    if message.provider is None and not message.model:
        return _may_have_signed(message, request)
    model = _undated(request.model)
    return model == _undated(message.model_id or "") or model == _undated(message.response_model or "")


def _may_have_signed(message: Message, request: Request) -> bool:
    """A chat dict does not name its author, but the form of its signature shows who can take it back."""
    for part in message.content:
        if isinstance(part, ToolCall) and "extra_content" in (part.provider_data or {}):
            return "gemini" in request.model.lower()
        if isinstance(part, ProviderPart) and part.kind == "reasoning_details":
            return request.provider is None or request.dialect.get("reasoning_control") == "object"
    return True


@lru_cache(maxsize=256)
def _undated(model: str) -> str:
    return re.sub(r"([-@]\d{4}-?\d\d-?\d\d|-latest)$", "", model.rpartition("/")[2].lower())
