"""One turn of a conversation."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from rxllm.protocol.parts import File, Image, Part, Reasoning, Refusal, Text, ToolCall, ToolResult, ToolSpec
from rxllm.protocol.showable import Showable
from rxllm.protocol.usage import Usage

Role = Literal["system", "user", "assistant", "tool"]
Status = Literal["completed", "incomplete", "cancelled", "failed"]


class Message(Struct, Showable, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    role: Role
    content: tuple[Part, ...] = ()

    # Who wrote an assistant message. `model` is "provider/id", or the server's id if the provider is unknown.
    model: str | None = None
    provider: str | None = None
    wire: str | None = None
    response_model: str | None = None
    response_id: str | None = None

    # How it ended.
    status: Status | None = None
    reason: str | None = None
    provider_reason: str | None = None
    usage: Usage | None = None
    fingerprint: int | None = None  # of the conversation that `usage` counted
    call_order: tuple[int, ...] = ()  # the wire's order of the calls, where it is not the order of arrival

    # What a system message changes. A section set to None is deleted.
    sections: dict[str, str | None] | None = None
    add_tools: tuple[ToolSpec, ...] = ()
    remove_tools: tuple[str, ...] = ()
    from_option: bool = False  # made by `system=`, so the next `system=` replaces it

    name: str | None = None  # the speaker, where several share a role

    def __post_init__(self) -> None:
        if type(self.content) is not tuple:
            given: Any = self.content
            force_setattr(self, "content", _parts(given if isinstance(given, list) else [given]))

    @classmethod
    def system(
        cls,
        text: str = "",
        *,
        sections: Mapping[str, str | None] | None = None,
        add_tools: Iterable[ToolSpec] = (),
        remove_tools: Iterable[str] = (),
    ) -> "Message":
        return cls(
            "system",
            _parts([text] if text else []),
            sections=dict(sections) if sections else None,
            add_tools=tuple(add_tools),
            remove_tools=tuple(remove_tools),
        )

    @classmethod
    def user(cls, *content: str | Text | Image | File) -> "Message":
        return cls("user", _parts(content))

    @classmethod
    def assistant(cls, *content: str | Part) -> "Message":
        return cls("assistant", _parts(content))

    @classmethod
    def tool(cls, *results: ToolResult) -> "Message":
        return cls("tool", results)

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.content if isinstance(part, Text)])

    @property
    def reasoning(self) -> str:
        return "".join([part.text for part in self.content if isinstance(part, Reasoning)])

    @property
    def refusal(self) -> str:
        return "".join([part.text for part in self.content if isinstance(part, Refusal)])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the client must run, in the wire's index order."""
        calls = [part for part in self.content if isinstance(part, ToolCall)]
        return [calls[at] for at in self.call_order] if len(self.call_order) == len(calls) else calls

    @property
    def tool_results(self) -> list[ToolResult]:
        return [part for part in self.content if isinstance(part, ToolResult)]

    @property
    def model_id(self) -> str | None:
        """`model` without its provider."""
        return self.model and self.model.removeprefix(f"{self.provider}/")


def _parts(content: Iterable[str | Part]) -> tuple[Part, ...]:
    return tuple(Text(part) if isinstance(part, str) else part for part in content)
