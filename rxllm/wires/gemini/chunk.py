"""The fields of a GenerateContentResponse that we read. Google leaves out a field whose value is zero."""

from typing import Any

from msgspec import UNSET, Struct

from rxllm.protocol.usage import Usage


class _Camel(Struct, rename="camel", gc=False):
    pass


class PartialArg(_Camel):
    json_path: str = ""
    string_value: str | None = None
    number_value: int | float | None = None
    bool_value: bool | None = None
    null_value: Any = UNSET
    will_continue: bool | None = None


class FunctionCall(_Camel):
    name: str | None = None
    id: str | None = None
    args: Any = None
    partial_args: list[PartialArg] | None = None
    will_continue: bool | None = None


class Part(_Camel):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: FunctionCall | None = None


class Content(_Camel):
    parts: list[Part] | None = None


class Candidate(_Camel):
    index: int | None = None
    content: Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    grounding_metadata: dict[str, Any] | None = None
    citation_metadata: dict[str, Any] | None = None
    url_context_metadata: dict[str, Any] | None = None


class PromptFeedback(_Camel):
    block_reason: str | None = None


class Counts(_Camel):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    total_token_count: int | None = None

    def usage(self) -> Usage:
        """Thoughts are counted apart from the answer, and server tools' input apart from the prompt."""
        prompt, for_tools = self.prompt_token_count, self.tool_use_prompt_token_count
        output = self.candidates_token_count or 0
        if self.thoughts_token_count and (prompt or 0) + output != self.total_token_count:  # or else included
            output += self.thoughts_token_count
        return Usage(
            (prompt or 0) + for_tools if for_tools else prompt,
            output,
            cache_read_tokens=self.cached_content_token_count,
            reasoning_tokens=self.thoughts_token_count,
            context_tokens=(prompt or 0) + output if for_tools else None,
        )


class Chunk(_Camel):
    candidates: list[Candidate] | None = None
    usage_metadata: Counts | None = None
    prompt_feedback: PromptFeedback | None = None
    model_version: str | None = None
    response_id: str | None = None
    error: Any = None
