"""Lets a run wait with no session. The browser holds a sealed ticket for each call that it has to decide.

A ticket holds the call as it will run, and a waiting sub-agent's whole conversation. Only a ticket can mark
a call of the browser's history as waiting for approval, so no call runs on the browser's word.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from os import urandom
from threading import Lock
from time import time

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.messages import Message, WaitingCall
from rxllm.protocol.run_state import awaiting_decision, last_answer, unanswered
from rxllm.web.notes import Pending
from rxllm.web.reading.request import ClientDecision, ClientRequest, Reply
from rxllm.web.seal import SECRET_VARIABLE, Seal
from rxllm.wires.reading.fields import quoted

LIFETIME = 7 * 24 * 3600
_MOST_REMEMBERED = 100_000


class Wait(Struct, frozen=True):
    """Identifies one waiting call across requests. Every ticket for that call has the same `Wait`."""

    nonce: str
    since: float
    requests: int = 0


class Ticket(Struct, frozen=True):
    """What a token holds. `waiting` is the call of the answer itself, which may be a sub-agent's parent."""

    wait: Wait
    call_id: str
    waiting: WaitingCall


class _UsedTickets:
    """The tickets that were used. Once it drops one to save memory, it refuses all of that age or older."""

    def __init__(self) -> None:
        self._since: OrderedDict[tuple[str, str], float] = OrderedDict()
        self._forgotten = 0.0
        self._lock = Lock()

    def __contains__(self, ticket: Ticket) -> bool:
        return (ticket.wait.nonce, ticket.call_id) in self._since

    def use(self, tickets: Sequence[Ticket]) -> None:
        with self._lock:
            for ticket in tickets:
                if ticket in self:
                    raise ValueError(f"The call {quoted(ticket.call_id)} has been decided already.")
                if ticket.wait.since <= max(self._forgotten, time() - LIFETIME):
                    raise ValueError(f"The approval of {quoted(ticket.call_id)} has expired. Ask again.")
            for ticket in tickets:
                self._since[ticket.wait.nonce, ticket.call_id] = ticket.wait.since
            while len(self._since) > _MOST_REMEMBERED:
                self._forgotten = max(self._forgotten, self._since.popitem(last=False)[1])


_used = _UsedTickets()


def issue(
    messages: Sequence[Message], seal: Seal, chat_id: str | None, earlier: Mapping[str, Wait]
) -> Iterator[Pending]:
    """Yields each call that the client has to decide, with its ticket."""
    for waiting in filter(None, unanswered(messages).values()):
        wait = earlier.get(waiting.call.id) or Wait(urandom(16).hex(), time())
        wait = replace(wait, requests=wait.requests + 1)
        for pending in _pending_in(waiting):
            ticket = Ticket(wait, pending.call.id, waiting)
            # The result of a client's own tool is only history, and needs no ticket.
            token = None if waiting.reason == "answer" else seal.close(ticket, "ticket", chat_id)
            yield Pending(pending.call, pending.reason, token)


def redeem(
    request: ClientRequest, seal: Seal
) -> tuple[list[Message], dict[str, ClientDecision], dict[str, Wait]]:
    """Returns the history with its waiting calls marked, the decisions, and each of those calls' `Wait`.

    Raises `ValueError` for a decision that cannot be verified, and then uses up no ticket.
    """
    messages = list(request.messages)
    open_calls = unanswered(messages)
    latest: dict[str, Ticket] = {}
    presented: list[tuple[Reply, Ticket]] = []
    for reply in request.replies:
        ticket = seal.open(reply.ticket, Ticket, "ticket", request.chat_id) if reply.ticket else None
        if reply.result and not (ticket and ticket.waiting.call.id in open_calls):
            if ticket and not seal.is_shared and ticket not in _used:
                raise forged_result(reply.call_id)
            continue  # history, or a client's own tool
        if ticket is None or ticket.call_id != reply.call_id:
            raise ValueError(
                f"The approval of {quoted(reply.call_id)} cannot be verified: it was not issued for this "
                "call in this chat, or was issued by another process. Send a new message to go on. A server "
                f"that restarts, or has several workers, needs a session or {SECRET_VARIABLE}."
            )
        id = ticket.waiting.call.id
        if id not in open_calls:
            raise not_waiting(reply.call_id)
        if id not in latest or ticket.wait.requests > latest[id].wait.requests:
            latest[id] = ticket
        presented.append((reply, ticket))
    if not latest or (at := last_answer(messages)) is None:
        return messages, {}, {}
    calls = {call.id: call for call in messages[at].tool_calls if call.id in open_calls}
    marks = [
        latest[id].waiting if id in latest else WaitingCall(call, "answer") for id, call in calls.items()
    ]
    messages[at] = replace(messages[at], waiting=tuple(marks))
    decisions = decided([reply for reply, _ in presented], messages)
    # Call ids can repeat, so a ticket for an earlier call with this id must not approve this one.
    waits = {id: ticket.wait for id, ticket in latest.items()}
    used = [replace(each, wait=waits[each.waiting.call.id]) for _, each in presented]
    _used.use([ticket for ticket in used if ticket.call_id in decisions])
    return messages, decisions, waits


def decided(replies: Sequence[Reply], messages: Sequence[Message]) -> dict[str, ClientDecision]:
    """Returns the replies as decisions, once they are checked against the calls that really wait."""
    pending = {each.call.id: each for each in awaiting_decision(messages)}
    decisions: dict[str, ClientDecision] = {}
    for reply in replies:
        waiting = pending.get(reply.call_id)
        if reply.result and waiting:
            if waiting.reason != "answer":
                raise forged_result(reply.call_id)
            decisions[reply.call_id] = reply.as_answer()
        elif reply.decision is not None:
            if not waiting or waiting.reason != "approval":
                raise not_waiting(reply.call_id)
            if reply.decision is True and not reply.shows(waiting.call):
                raise ValueError(
                    f"The call {quoted(reply.call_id)} has another name or other arguments than the one "
                    "that waits for approval."
                )
            decisions[reply.call_id] = reply.decision
    return decisions


def forged_result(call_id: str) -> ValueError:
    """Returns the error for a client that sent a result for a call that needs approval."""
    return ValueError(f"The call {quoted(call_id)} runs on the server, so the client cannot give its result.")


def not_waiting(call_id: str) -> ValueError:
    """Returns the error for a decision that nothing waits for."""
    return ValueError(f"No call {quoted(call_id)} waits for approval. It may have been decided already.")


def _pending_in(waiting: WaitingCall) -> list[WaitingCall]:
    return awaiting_decision([Message("assistant", (waiting.call,), waiting=(waiting,))])
