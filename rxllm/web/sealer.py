"""Encrypts the private parts of a conversation, so that a browser can keep them and send them back."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from rxllm.protocol.events import Event, StepEnd, TextDelta, UserInput
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ProviderPart, Reasoning
from rxllm.protocol.run_state import RunState
from rxllm.web.notes import Note, Sealed
from rxllm.web.seal import Seal
from rxllm.web.tickets import Wait, issue


class Sealer:
    """Sees each event before its private parts are taken out, and passes it on to `emit`."""

    emit: Callable[[Event], None]
    note: Callable[[Note], None]

    def __init__(self, seal: Seal, chat_id: str | None, waits: Mapping[str, Wait]) -> None:
        self._seal, self._chat_id, self._waits = seal, chat_id, waits
        self._run = RunState()

    def feed(self, event: Event) -> None:
        """Takes the next event."""
        if type(event) is not TextDelta:
            self._run.feed(event)
            if type(event) is UserInput:
                self.note(Sealed("input", self._seal.close(event.message, "input", self._chat_id)))
            elif type(event) is StepEnd and event.purpose == "answer" and _holds_more(event.message):
                self.note(Sealed("answer", self._seal.close(replace(event.message, error=None), "answer")))
        self.emit(event)

    def finish(self) -> None:
        """Issues a ticket for each call that is left waiting."""
        for pending in issue(self._run.transcript.messages, self._seal, self._chat_id, self._waits):
            self.note(pending)


def _holds_more(answer: Message) -> bool:
    """Whether the answer has hidden data, such as signatures, that the provider needs back."""
    return bool(answer.call_order) or any(map(_is_bound, answer.content))


def _is_bound(part: Part) -> bool:
    if isinstance(part, Reasoning) and (part.signature or part.encrypted_content):
        return True
    return isinstance(part, ProviderPart) or bool(getattr(part, "provider_data", None))
