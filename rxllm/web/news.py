"""Works out what a request adds to a session. The client's history is not trusted."""

from collections.abc import Sequence

from rxllm.protocol.messages import Message
from rxllm.web.reading.request import ClientRequest

_MOST_UNANSWERED = 100  # bounds the search for messages that are sent again


def new_messages(request: ClientRequest, saved: Sequence[Message]) -> tuple[list[Message], int | None]:
    """Returns the messages that are new, and how many saved ones to keep if the user has gone back."""
    sent = request.messages
    if (keep := _point_of_return(request, saved)) is not None:
        return sent[-1:], keep
    new = _after_last_answer(sent)
    # A message that got no answer was saved all the same, and the client sends it again.
    # So does a client that left before it saw the answer begin, though its last message is always new.
    seen = [message for message in saved if message.status != "cancelled"]
    overlap = max(_overlap(_after_last_answer(saved), new), _overlap(_after_last_answer(seen), new[:-1]))
    opening = [] if saved else [message for message in sent if message.role == "system"]
    return [*opening, *new[overlap:]], None


def _overlap(saved: list[Message], sent: list[Message]) -> int:
    """How many messages at the end of `saved` are also at the start of `sent`."""
    count = min(len(saved), len(sent), _MOST_UNANSWERED)
    while count and sent[:count] != saved[-count:]:
        count -= 1
    return count


def _after_last_answer(messages: Sequence[Message]) -> list[Message]:
    ends = (at + 1 for at in reversed(range(len(messages))) if messages[at].role in ("assistant", "tool"))
    return [message for message in messages[next(ends, 0) :] if message.role == "user"]


def _point_of_return(request: ClientRequest, saved: Sequence[Message]) -> int | None:
    """Finds the saved message that is being asked again or edited, by the user's messages before it."""
    if not request.messages or request.messages[-1].role != "user":
        return None
    *before, last = [message for message in request.messages if message.role == "user"]
    places = [at for at, message in enumerate(saved) if message.role == "user"]
    asked = [saved[at] for at in places]
    # A lone message may be the first of the chat, or the last from a client that sends only that.
    is_placed = len(before) < len(asked) and asked[: len(before)] == before and (before or len(asked) == 1)
    if is_placed and (request.edits or (request.regenerates is not False and asked[len(before)] == last)):
        return places[len(before)]
    if request.regenerates and last in asked:
        return places[len(asked) - 1 - asked[::-1].index(last)]
    if request.edits and asked:
        raise ValueError("The edited message cannot be found in this conversation. Start a new one.")
    return None
