"""Holds a stream's output back until a user's check has passed it.

Events wait in one queue. A `Verdict` in the queue stands before the events that it covers, so checks run side
by side and their text still leaves in order.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable
from itertools import takewhile

from rxllm.operators.backlog import Backlog
from rxllm.operators.cutting import Cut
from rxllm.parsing.json_string import unescape
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import (
    ContentEnd,
    ContentStart,
    Delta,
    Event,
    StepEnd,
    StepStart,
    ToolCallDelta,
    innermost,
)
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolCall
from rxllm.runtime.flow import Flow
from rxllm.runtime.loops import call_on

Check = Callable[[str], Awaitable[bool] | bool]
Lanes = tuple[str, ...]

BLOCKED = "content-filter"
_MOST_CHECKS = 16  # that run at once; the source is paused while more are waiting
_SECONDS_AFTER_A_STOP = 1

logger = logging.getLogger("rxllm")


class Verdict:
    """The outcome of the checks on one stretch of output."""

    def __init__(self) -> None:
        self.has_text = False  # false while the text to check is still arriving
        self.unanswered = 0  # checks that have yet to return
        self.blocks = False
        self.reached: asyncio.Event | None = None  # set once everything before it has left the queue


class Judging(Backlog[Event | Verdict]):
    """A subclass says what is judged: `mark` puts verdicts in the queue, and gives them their text."""

    def __init__(self, check: Check, timeout: float, cut: Cut) -> None:
        super().__init__()
        self._check, self._timeout, self._cut = check, timeout, cut
        self._unasked: deque[tuple[Verdict, str]] = deque()
        self._unasked_hold = object()
        self._tasks: set[asyncio.Task[bool]] = set()

    def mark(self, lanes: Lanes, event: Event) -> None:
        """Called before the event joins the queue."""
        raise NotImplementedError

    def add_verdict(self) -> Verdict:
        """Holds back every later event, until `judge` has been called and its checks have passed."""
        self.queue.append(verdict := Verdict())
        return verdict

    def judge(self, verdict: Verdict, *texts: str) -> None:
        asked = [(verdict, text) for text in texts if text.strip()]
        verdict.has_text, verdict.unanswered = True, len(asked)
        self._unasked += asked

    def start(self) -> None:
        self.on_close(partial(call_on, self.flow.loop, self._cancel_checks))
        self.on_stop(self._stopped)
        if self.flow.stop:
            self._stopped()
        super().start()

    def connect(self, flow: Flow | None = None) -> None:
        told = self.flow.downstream
        super().connect(self.branch(told._replace(before_tools=(*told.before_tools, self._all_judged))))

    async def _all_judged(self) -> None:
        """Tools wait here, so that none runs on output that is about to be blocked."""
        if self.queue:
            self.judge(verdict := self.add_verdict())
            verdict.reached = asyncio.Event()
            await verdict.reached.wait()

    def on_next(self, event: Event) -> None:
        call_on(self.flow.loop, partial(self.guarded, partial(self._receive, event)))

    def end_with(self, ending: Callable[[], None]) -> None:
        call_on(self.flow.loop, partial(super().end_with, ending))

    def _receive(self, item: Event) -> None:
        lanes, event = innermost(item)
        if not self._cut.is_made:
            self.mark(lanes, event)
        self.queue.append(item)
        self.drain()
        # A loop must not begin another step before this one has passed.
        if self.queue and type(item) is StepEnd:
            self.flow.hold(self)

    def advance(self) -> None:
        while self.queue:
            entry = self.queue[0]
            if isinstance(entry, Verdict) and not self._cut.is_made:
                if entry.blocks:
                    self._cut.make("incomplete", BLOCKED)
                elif self.ending and not entry.has_text:
                    self._cut.make("cancelled", "cancelled")
                elif entry.unanswered or not entry.has_text:
                    break
            self.queue.popleft()
            if not isinstance(entry, Verdict):
                self.emit(entry)
            elif entry.reached:
                entry.reached.set()
        self._start_checks()

    def _start_checks(self) -> None:
        if self._cut.is_made or self.closed:
            self._cancel_checks()
        while self._unasked and len(self._tasks) < _MOST_CHECKS:
            verdict, text = self._unasked.popleft()
            task = self.flow.spawn(self._passes(text))
            self._tasks.add(task)
            task.add_done_callback(partial(self._answered, verdict))
        if self._unasked:
            self.flow.hold(self._unasked_hold)
        else:
            self.flow.release(self._unasked_hold)

    async def _passes(self, text: str) -> bool:
        try:
            async with asyncio.timeout(self._timeout) as limit:
                answer = self._check(text)
                answer = await answer if isawaitable(answer) else answer
            if answer not in (True, False):
                raise TypeError(f"A check returns True or False, not {type(answer).__name__}.")
        except Exception:
            logger.exception("The check of ops.guard failed or timed out, so the answer is blocked.")
            return False
        return bool(answer) and not limit.expired()

    def _answered(self, verdict: Verdict, task: asyncio.Task[bool]) -> None:
        self._tasks.discard(task)
        verdict.unanswered -= 1
        verdict.blocks = verdict.blocks or task.cancelled() or not task.result()
        self.guarded(self.drain)

    def _stopped(self) -> None:
        if self.flow.interrupt:
            self.on_close(self.later(_SECONDS_AFTER_A_STOP, self._give_up))

    def _give_up(self) -> None:
        """Ends a stopped stream whose checks are still running. Unchecked output is dropped."""
        if (stop := self.flow.interrupt) and self.queue and not self._cut.is_made:
            self._cut.make("failed" if stop.error else "cancelled", stop.reason, stop.error)
            self.drain()

    def _cancel_checks(self) -> None:
        self._unasked.clear()
        self.flow.release(self._unasked_hold)
        for task in self._tasks:
            task.cancel()


class JudgingPieces(Judging):
    """Judges each delta of text, which is one piece by now, and the arguments of each call as a whole."""

    def __init__(self, check: Check, timeout: float, cut: Cut) -> None:
        super().__init__(check, timeout, cut)
        self._calls: dict[tuple[Lanes, int], tuple[Verdict, list[str]]] = {}

    def mark(self, lanes: Lanes, event: Event) -> None:
        if type(event) is ToolCallDelta:
            self._calls[lanes, event.index][1].append(event.delta)
        elif isinstance(event, Delta):
            self.judge(self.add_verdict(), event.delta)
        elif type(event) is ContentStart and event.content_type == "tool-call":
            self._calls[lanes, event.index] = self.add_verdict(), []
        elif type(event) is ContentEnd and isinstance(event.content, ToolCall):
            verdict, deltas = self._calls.pop((lanes, event.index))
            self.judge(verdict, unescape("".join(deltas)) or _arguments(event.content))


class JudgingWholes(Judging):
    """Judges a step's text, its reasoning, its refusal and each call's arguments, once the step has ended."""

    def __init__(self, check: Check, timeout: float, cut: Cut) -> None:
        super().__init__(check, timeout, cut)
        self._steps: dict[Lanes, Verdict] = {}

    def mark(self, lanes: Lanes, event: Event) -> None:
        if type(event) is ContentStart and event.content_type != "tool-result" and lanes not in self._steps:
            self._steps[lanes] = self.add_verdict()
        elif type(event) is StepEnd and (verdict := self._steps.pop(lanes, None)):
            message = event.message
            calls = map(_arguments, message.tool_calls)
            self.judge(verdict, message.text, message.reasoning, message.refusal, *calls)


class JudgingInput(Judging):
    """Judges what the user said since the last answer, while the request is on its way."""

    _knows_input = True

    def mark(self, lanes: Lanes, event: Event) -> None:
        if type(event) is ContentStart and not self._knows_input:
            raise MisuseError('guard(by="input") needs a source that knows its input, such as sources.chat.')
        if type(event) is StepStart and not lanes:
            self._knows_input = event.input is not None or event.purpose != "answer"

    def _receive(self, item: Event) -> None:
        super()._receive(item)
        if type(item) is StepStart and item.purpose == "answer" and item.input:
            # The last message may be an assistant's, as a prefill.
            said = takewhile(_is_not_an_answer, reversed(item.input.messages[:-1]))
            messages = reversed([item.input[-1], *said])
            self.judge(self.add_verdict(), "\n\n".join(each.text for each in messages if each.role == "user"))
            self.drain()


def _is_not_an_answer(message: Message) -> bool:
    return message.role != "assistant"


def _arguments(call: ToolCall) -> str:
    return unescape(call.arguments_text or (dumps(call.arguments).decode() if call.arguments else ""))
