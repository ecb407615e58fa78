"""Puts together the conversation that a run begins with, and finds the journal that the run writes to."""

from contextlib import AsyncExitStack
from typing import NamedTuple

from rxllm.pipelines.agent.recipe import Recipe
from rxllm.pipelines.agent.resuming import Decisions
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import UserInput
from rxllm.protocol.messages import Message
from rxllm.protocol.run_state import RunState
from rxllm.runtime.flow import ParentCall
from rxllm.runtime.journal import Journal

# A request that ends with the model's own words is refused by some providers, and misread by others.
_ANSWER_AGAIN = Message.user("Your last answer was cut short. Give it again, in full.")


class Opening(NamedTuple):
    journal: Journal | None
    new_messages: tuple[Message, ...]  # not yet saved
    decisions: Decisions
    is_answered: bool  # an earlier run gave the last answer, so there is nothing to ask


async def open_conversation(
    recipe: Recipe, parent: ParentCall | None, state: RunState, held: AsyncExitStack
) -> Opening:
    """Fills `state`, and saves nothing. The session stays held until `held` is closed."""
    input, decisions, journal = recipe.input.messages, recipe.decisions, None
    is_continued = recipe.session is not None
    if parent and parent.messages:  # a sub-agent that goes on where it stopped
        input = () if recipe.session else parent.messages
        decisions, is_continued = parent.decisions, True
    if recipe.session:
        saved, journal = await held.enter_async_context(recipe.session._held())
        history = state.earlier = saved.earlier or []
        state.shortened = saved.shortened
        if not history and all(message.from_option for message in input):
            raise MisuseError(f"The session {recipe.session.id!r} is empty, so the loop needs an input.")
        if input and input[0].from_option and input[0] in history[:1]:  # `system=` has not changed
            input = input[1:]
    elif parent and parent.journal:
        journal, parent.is_logging = parent.journal, True
    for message in input:
        state.feed(UserInput(message))
    if is_continued and _was_cut_short(state.transcript[-1]):
        input = (*input, _ANSWER_AGAIN)
        state.feed(UserInput(_ANSWER_AGAIN))
    state.close_turn()
    return Opening(journal, input, decisions, is_continued and _is_final_answer(state.transcript[-1]))


def _was_cut_short(message: Message) -> bool:
    return message.status not in (None, "completed") and not message.tool_calls


def _is_final_answer(message: Message) -> bool:
    is_complete = message.role == "assistant" and message.status == "completed"
    return is_complete and not message.tool_calls and message.reason != "pause_turn"
