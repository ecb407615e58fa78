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
    logprobs_result: Any = None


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
        # If the total adds up without the thoughts, the answer's count includes them already.
        if self.thoughts_token_count and (prompt or 0) + output != self.total_token_count:
            output += self.thoughts_token_count
        cached, thoughts = self.cached_content_token_count, self.thoughts_token_count
        if not for_tools:  # by position, which is quicker, as nearly every chunk has new counts
            return Usage(prompt, output, cached, None, None, thoughts)
        context = (prompt or 0) + output
        return Usage(
            (prompt or 0) + for_tools, output, cached, reasoning_tokens=thoughts, context_tokens=context
        )


class Chunk(_Camel):
    candidates: list[Candidate] | None = None
    usage_metadata: Counts | None = None
    prompt_feedback: PromptFeedback | None = None
    model_version: str | None = None
    response_id: str | None = None
    error: Any = None
