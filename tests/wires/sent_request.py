"""Reads a request body of any wire into one shape, so that a rule of refusals.py is written once."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Block:
    kind: str  # "text", "call", "result", "thinking", "image", "document", "cache", or the API's own word
    text: str = ""
    id: str | None = None
    name: str | None = None
    arguments: Any = None
    is_error: bool = False
    inside: list["Block"] = field(default_factory=list)
    raw: Any = None


@dataclass
class Turn:
    role: str  # "system", "user", "assistant" or "tool"
    blocks: list[Block]

    def of(self, kind):
        return [block for block in self.blocks if block.kind == kind]


class Sent:
    def __init__(self, wire, provider, model, body, headers=None):
        self.wire, self.provider, self.model, self.body = wire, provider, model or "", body
        self.headers = headers  # None where they were not recorded
        history = next((body[name] for name in ("messages", "input", "contents") if name in body), [])
        history = [{"role": "user", "content": history}] if isinstance(history, str) else history
        self.turns = [_TURNS.get(wire, _chat_turn)(each) for each in history]
        self.blocks = [block for turn in self.turns for block in turn.blocks]
        self.roles = [turn.role for turn in self.turns]
        self.settings = {
            **body,
            **(body.get("generationConfig") or {}),
            **(body.get("inferenceConfig") or {}),
            **(body.get("additionalModelRequestFields") or {}),
        }

    def of(self, kind):
        return [block for block in self.blocks if block.kind == kind]

    def setting(self, *names):
        return next((self.settings[name] for name in names if self.settings.get(name) is not None), None)

    @property
    def tools(self):
        """Each function, with its schema as `schema`."""
        found = []
        for tool in self.body.get("tools") or (self.body.get("toolConfig") or {}).get("tools") or ():
            for each in tool.get("functionDeclarations") or [
                tool.get("function") or tool.get("toolSpec") or tool
            ]:
                names = ("parameters", "input_schema", "parametersJsonSchema")
                schema = next(
                    (each[name] for name in names if name in each), each.get("inputSchema", {}).get("json")
                )
                if schema is not None:
                    found.append(each | {"schema": schema})
        return found

    @property
    def output(self):
        """The output schema as `schema`, beside `strict`; or `None`."""
        if converse := self.body.get("outputConfig"):
            return {"schema": json.loads(converse["textFormat"]["structure"]["jsonSchema"]["schema"])}
        if self.wire in ("cohere", "ollama"):
            schema = self.body.get("format") or self.body.get("response_format", {}).get("json_schema")
            return schema and {"schema": schema}
        holder = self.body.get("output_config") or self.body.get("text") or {}
        format = holder.get("format") or (self.body.get("response_format") or {}).get("json_schema")
        return format if format and "schema" in format else None

    @property
    def forces_a_call(self):
        choice = (
            self.setting("tool_choice") or (self.body.get("toolConfig") or {}).get("toolChoice") or "auto"
        )
        kind = choice if isinstance(choice, str) else choice.get("type") or next(iter(choice))
        return kind.lower() not in ("auto", "none")

    @property
    def thinking(self):
        return self.setting("thinking") or {}

    @property
    def effort(self):
        return self.setting("reasoning_effort") or (self.setting("reasoning") or {}).get("effort")

    @property
    def stops(self):
        return self.setting("stop", "stop_sequences", "stopSequences") or []

    @property
    def cache_markers(self):
        """In the order of the prompt."""
        prompt = [self.body.get(name) for name in ("tools", "toolConfig", "system", "messages")]
        return [node[key] for node in nodes(prompt) for key in ("cache_control", "cachePoint") if key in node]


def nodes(value):
    """Every object in a JSON value."""
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes(child)


def _content(content):
    if isinstance(content, str):
        return [Block("text", content)]
    return [_typed_block(block) for block in content or ()]


def _typed_block(block):
    kind = block.get("type", "")
    if kind == "tool_use":
        return Block("call", id=block["id"], name=block["name"], arguments=block["input"])
    if kind == "tool_result":
        inside = _content(block.get("content"))
        return Block("result", id=block["tool_use_id"], is_error=block.get("is_error"), inside=inside)
    kind = next((word for word in ("text", "thinking", "image") if word in kind), kind)
    return Block(kind, block.get("text", ""), raw=block)


def _call(id, function):
    return Block("call", id=id, name=function["name"], arguments=function.get("arguments"))


def _chat_turn(message):
    role = "system" if message["role"] == "developer" else message["role"]
    blocks = _content(message.get("content"))
    if role == "tool":
        return Turn(role, [Block("result", id=message.get("tool_call_id"), inside=blocks)])
    blocks += [Block("image") for _ in message.get("images") or ()]
    return Turn(
        role, blocks + [_call(call.get("id"), call["function"]) for call in message.get("tool_calls") or ()]
    )


def _responses_turn(item):
    if "role" in item:
        return _chat_turn(item)
    if item["type"] == "function_call":
        return Turn("assistant", [_call(item["call_id"], item)])
    if item["type"] == "function_call_output":
        return Turn("tool", [Block("result", id=item["call_id"], inside=_content(item["output"]))])
    return Turn("assistant", [Block("thinking" if item["type"] == "reasoning" else item["type"], raw=item)])


def _gemini_part(part):
    if call := part.get("functionCall"):
        return Block("call", id=call["name"], name=call["name"], arguments=call.get("args", {}), raw=part)
    if response := part.get("functionResponse"):
        return Block("result", id=response["name"])
    is_text = "text" in part and not (part.get("thought") or part.get("thoughtSignature"))
    return Block("text" if is_text else "other", part.get("text", ""), raw=part)


def _gemini_turn(content):
    role = "assistant" if content.get("role") == "model" else "user"
    return Turn(role, list(map(_gemini_part, content.get("parts", ()))))


def _converse_block(block):
    ((kind, value),) = block.items()
    is_servers = isinstance(value, dict) and str(value.get("toolUseId")).startswith("srv")
    if kind == "toolUse" and value.get("type") != "server_tool_use":
        return Block("call", id=value["toolUseId"], name=value["name"], arguments=value["input"])
    if kind == "toolResult" and not is_servers:
        inside = list(map(_converse_block, value["content"]))
        return Block("result", id=value["toolUseId"], is_error=value.get("status") == "error", inside=inside)
    kind = {"reasoningContent": "thinking", "cachePoint": "cache"}.get(kind, kind)
    return Block(kind, value if kind == "text" else "", raw=value)


def _converse_turn(message):
    return Turn(message["role"], list(map(_converse_block, message["content"])))


_TURNS = {"openai-responses": _responses_turn, "gemini": _gemini_turn, "bedrock": _converse_turn}
