"""One turn of a conversation."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import force_setattr

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.parts import File, Image, Part, Reasoning, Refusal, Text, ToolCall, ToolResult, ToolSpec
from rxllm.protocol.showable import Showable
from rxllm.protocol.usage import Usage

# Who a message is from, and how an answer ended.
Role = Literal["system", "user", "assistant", "tool"]
Status = Literal["completed", "incomplete", "cancelled", "failed"]


# What a call waits for. After a crash, it is "start" if the tool had not begun, and "recovery" if it had.
WaitReason = Literal["approval", "answer", "sub-agent", "start", "recovery"]


class WaitingCall(Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """A call that has no result yet, with the arguments that it would run with."""

    call: ToolCall
    reason: WaitReason
    messages: "tuple[Message, ...]" = ()  # a sub-agent's conversation so far


class _Cached(Showable):
    """Room for what is worked out from a message once, and used again at each step.

    These are slots, because the garbage collector has to track any object that has a `__dict__`.
    """

    __slots__ = ("_fingerprinted", "_size")


class Message(Struct, _Cached, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """One turn of a conversation. It is immutable.

    `Message.system`, `user`, `assistant` and `tool` make one by hand. A model's answer also records who wrote
    it and how it ended.

    Args:
        role: `"system"`, `"user"`, `"assistant"` or `"tool"`.
        content: Its parts, in order. A string, one part or a list is also taken.
        model: Who wrote an answer, as "provider/id", or the server's id if the provider is unknown.
        provider: The name of that provider.
        wire: The API format that its signatures and provider parts belong to.
        response_model: The server's own name for the model, which often has a date.
        response_id: The server's id for the response.
        status: `"completed"`, `"incomplete"`, `"cancelled"` or `"failed"`. `None` if it was not streamed.
        reason: Why it ended, such as `"stop"`, `"length"` or `"tool-calls"`.
        provider_reason: The same, in the provider's own word.
        usage: The tokens that the request used.
        fingerprint: A checksum of the conversation that `usage` counted, which shows when the count is stale.
        call_order: The provider's order of the calls, if that is not the order in which they arrived.
        sections: The named sections of the system prompt that this message sets. `None` deletes one.
        add_tools: The tools that a system message puts on offer.
        remove_tools: The names of the tools that it withdraws.
        from_option: Whether `system=` made it, so that the next `system=` replaces it.
        name: The speaker, where several share a role.
        error: Why the answer failed, if it did.
        waiting: Its calls that wait for a decision. `pipelines.loop` takes them up again.

    Example:
        ```python
        from rxllm import Message, sinks, sources

        question = Message.user("When is high tide?", name="pilot")
        answer = await sources.chat(sources.fake("At noon."), question).pipe(sinks.final_message())
        assert (answer.role, answer.text, answer.status) == ("assistant", "At noon.", "completed")
        ```
    """

    role: Role
    content: tuple[Part, ...] = ()

    # Who wrote an assistant message.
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
    fingerprint: int | None = None
    call_order: tuple[int, ...] = ()

    # What a system message changes.
    sections: dict[str, str | None] | None = None
    add_tools: tuple[ToolSpec, ...] = ()
    remove_tools: tuple[str, ...] = ()
    from_option: bool = False

    name: str | None = None
    error: ErrorInfo | None = None
    waiting: tuple[WaitingCall, ...] = ()

    def __post_init__(self) -> None:
        if type(self.content) is not tuple:
            given: Any = self.content
            force_setattr(self, "content", _parts(given if isinstance(given, list) else [given]))

    if not TYPE_CHECKING:

        @property
        def __dict__(self):
            """FastAPI, for one, turns an object into JSON with `vars`."""
            return to_builtins(self)

    @classmethod
    def system(
        cls,
        text: str = "",
        *,
        sections: Mapping[str, str | None] | None = None,
        add_tools: Iterable[ToolSpec] = (),
        remove_tools: Iterable[str] = (),
    ) -> "Message":
        """Makes a system message, which may come at any point of a conversation.

        Args:
            text: Text to add to the system prompt.
            sections: Named sections of the prompt to set. A value of `None` deletes that section.
            add_tools: Tools to offer from here on.
            remove_tools: The names of tools to withdraw.

        Example:
            ```python
            from rxllm import Message, normalize

            transcript = normalize(Message.system("Be brief.", sections={"units": "Use metres."}))
            assert transcript.system.splitlines() == ["Be brief.", "", "Use metres."]
            ```
        """
        return cls(
            "system",
            _parts([text] if text else []),
            sections=dict(sections) if sections else None,
            add_tools=tuple(add_tools),
            remove_tools=tuple(remove_tools),
        )

    @classmethod
    def user(cls, *content: str | Text | Image | File, name: str | None = None) -> "Message":
        """Makes a user's message.

        Args:
            *content: Its text, images and files, in order.
            name: The speaker, where several users take part.

        Example:
            ```python
            from rxllm import Image, Message

            message = Message.user("What is this?", Image(url="https://example.com/harbour.png"))
            ```
        """
        return cls("user", _parts(content), name=name)

    @classmethod
    def assistant(cls, *content: str | Part) -> "Message":
        """Makes an assistant's message by hand, as for a worked example.

        Args:
            *content: Its text and other parts, in order.

        Example:
            ```python
            from rxllm import Message, normalize

            transcript = normalize(["2 + 2?", Message.assistant("4"), "3 + 3?"])
            ```
        """
        return cls("assistant", _parts(content))

    @classmethod
    def tool(cls, *results: ToolResult) -> "Message":
        """Makes the message that answers an assistant's calls.

        Args:
            *results: One result for each call.

        Example:
            ```python
            from rxllm import Message, ToolResult

            message = Message.tool(ToolResult("call_1", "Noon."))
            ```
        """
        return cls("tool", results)

    @property
    def text(self) -> str:
        """Its text parts, joined. Reasoning and refusals are left out.

        Example:
            ```python
            from rxllm import Message

            assert Message.assistant("High ", "tide.").text == "High tide."
            ```
        """
        return "".join([part.text for part in self.content if isinstance(part, Text)])

    @property
    def reasoning(self) -> str:
        """The text of its reasoning parts, joined.

        Example:
            ```python
            from rxllm import Message, Reasoning

            assert Message.assistant(Reasoning("Hm."), "Noon.").reasoning == "Hm."
            ```
        """
        return "".join([part.text for part in self.content if isinstance(part, Reasoning)])

    @property
    def refusal(self) -> str:
        """The text of its refusal parts, joined. It is empty if the model did not refuse.

        Example:
            ```python
            from rxllm import Message, Refusal

            assert Message.assistant(Refusal("No.")).refusal == "No."
            ```
        """
        return "".join([part.text for part in self.content if isinstance(part, Refusal)])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the client must run, in the provider's order. Invalid ones are included.

        Example:
            ```python
            from rxllm import Message, ToolCall

            call = ToolCall("call_1", "tide", {})
            assert Message.assistant("Looking.", call).tool_calls == [call]
            ```
        """
        calls = [part for part in self.content if isinstance(part, ToolCall)]
        return [calls[at] for at in self.call_order] if len(self.call_order) == len(calls) else calls

    @property
    def tool_results(self) -> list[ToolResult]:
        """The tool results that it holds.

        Example:
            ```python
            from rxllm import Message, ToolResult

            assert Message.tool(ToolResult("call_1", "Noon.")).tool_results[0].content == "Noon."
            ```
        """
        return [part for part in self.content if isinstance(part, ToolResult)]

    @property
    def model_id(self) -> str | None:
        """`model` without its provider.

        Example:
            ```python
            from rxllm import Message

            assert Message("assistant", model="openai/gpt-5", provider="openai").model_id == "gpt-5"
            ```
        """
        return self.model and self.model.removeprefix(f"{self.provider}/")


def _parts(content: Iterable[str | Part]) -> tuple[Part, ...]:
    return tuple(Text(part) if isinstance(part, str) else part for part in content)
