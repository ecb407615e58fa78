"""What `prepare_step` returns."""

from rxllm.catalog.options import ChatOptions
from rxllm.protocol.transcript import Input
from rxllm.requesting.model_function import ModelLike


class StepChanges(ChatOptions, total=False):
    """A dict of what `prepare_step` changes for one step. It also takes any option of `sources.chat`.

    Attributes:
        model: The model to ask.
        messages: What to send in place of the conversation. The transcript is not changed.

    Example:
        ```python
        from rxllm import pipelines, sources

        def wrap_up(state: pipelines.LoopState) -> pipelines.StepChanges:
            return {"tool_choice": "none"} if state.steps == 9 else {}

        await pipelines.loop(sources.fake("At noon."), "Tide?", prepare_step=wrap_up)
        ```
    """

    model: ModelLike
    messages: Input
