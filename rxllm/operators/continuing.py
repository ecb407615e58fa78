"""`continue_on_length`: several requests, shown as one step."""

from functools import reduce
from operator import add
from typing import NamedTuple

from msgspec.structs import replace

from rxllm.operators.misuse import require_count, several_streams_error
from rxllm.operators.rewriting import Edit, Rewriting, Shown
from rxllm.parsing.logprobs import tokens_outside
from rxllm.protocol.events import (
    TEXT_DELTAS,
    ContentStart,
    Event,
    Nested,
    StepEnd,
    StepStart,
    TextDelta,
    UsageUpdate,
    whole_part,
)
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, Reasoning, Refusal, Text
from rxllm.protocol.tokens import billed_usage
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Usage
from rxllm.runtime.flow import Notice, RequestOptions, StepRequest
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.text.rewording import Splice, reworded
from rxllm.text.seam import Seam

# Repeating a little is what makes the seam exact: it shows whether a space or a line end belongs there.
_GO_ON = (
    "Your answer was cut off by a length limit. Continue it, with no introduction and no new code fence. "
    "Begin by repeating its last characters exactly, which are:\n\n"
)
_QUOTED = 40  # characters


@in_specs("operator", "max_continuations")
def continue_on_length(max_continuations: int = 3) -> Operator[Event, Event]:
    """Asks for the rest of an answer that hit the token limit, and shows all the requests as one step.

    The answer so far is sent as a prefill if the model takes one. Otherwise the model is asked to go on.
    Text that it repeats at the seam is dropped. An answer with a tool call or no text is not continued.

    Args:
        max_continuations: The most requests to make after the first.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        answer = sources.chat(sources.fake("Once upon a time."), "Tell a story.", max_tokens=500)
        end = await answer.pipe(ops.continue_on_length(), sinks.result())
        assert end.reason == "stop"
        ```
    """
    require_count("max_continuations", max_continuations, least=0)
    return operator(lambda: _Continuing(max_continuations))


class _OpenText(NamedTuple):
    """The answer's last text part. It has ended, but is kept open in case the answer is continued."""

    shown: Shown
    part: Text


class _Continuing(Rewriting):
    def __init__(self, max_continuations: int) -> None:
        super().__init__()
        self._left = max_continuations
        self._options: RequestOptions | None = None  # None if the source is no request that we can repeat
        self._first = self._request = StepStart()
        self._ended: list[tuple[StepStart, StepEnd]] = []  # the requests of the open step
        self._cut: StepEnd | None = None  # an end at the token limit, held until its source completes
        self._so_far = Message("assistant")  # what the running request continues
        self._is_prefill = False
        self._seam: Seam | None = None
        self.last_text: _OpenText | None = None

    def start(self) -> None:
        self._subscribe(None)

    def _subscribe(self, request: StepRequest | None) -> None:
        downstream = self.flow.downstream._replace(repeated_by="continue_on_length", notify=self._notified)
        self._upstream = self.branch(
            downstream._replace(replacement=request, step_request=request) if request else downstream
        )
        self.connect(self._upstream)

    def _notified(self, notice: Notice) -> None:
        if not self._so_far.content:
            self._options = notice if type(notice) is RequestOptions else self._options
            self.flow.downstream.notify(notice)

    def on_next(self, event: Event) -> None:
        if type(event) is TextDelta:
            super().on_next(event)
        elif type(event) is StepStart:
            self._request_began(event)
        elif type(event) is StepEnd:
            self._request_ended(event)
        elif type(event) is UsageUpdate:
            self.emit(UsageUpdate(reduce(add, [*self._bills(), event.usage])))
        else:
            super().on_next(event)

    def rewrite_nested(self, item: Nested) -> None:
        raise several_streams_error("continue_on_length")

    def edit(self, start: ContentStart) -> Edit:
        is_text = start.content_type == "text"
        seam, before = self._seam if is_text else None, self.last_text
        if seam and before:
            self._seam = self.last_text = None
            return _Text(self, before.shown, seam, before.part)
        self._close_last_text()
        if not is_text:
            return Shown(self, start)
        self._seam = None
        return _Text(self, Shown(self, start), seam, Text(""))

    def release_all(self) -> None:
        super().release_all()
        self._close_last_text()

    def _close_last_text(self) -> None:
        if last := self.last_text:
            self.last_text = None
            last.shown.close(last.part)

    def _request_began(self, start: StepStart) -> None:
        self._request, self._seam = start, None
        if not self._ended:
            self._first = self._first if self._so_far.content else start
            super().on_next(self._first)
            for part in self._so_far.content:  # a retry withdrew these, along with a continuation that failed
                self._replay(part)
        if self._so_far.content:
            self._seam = Seam(self._so_far.text, self._is_prefill)

    def _replay(self, part: Part) -> None:
        start, end = whole_part(0, part)
        super().on_next(start)
        if isinstance(part, Text | Reasoning | Refusal):
            super().on_next(TEXT_DELTAS[part.type](0, part.text))
        super().on_next(end)

    def _request_ended(self, end: StepEnd) -> None:
        self._ended.append((self._request, end))
        if end.retrying and self._so_far.content and not end.message.content:
            return  # it added nothing, so there is nothing to withdraw
        if end.status == "incomplete" and end.reason == "length" and self._can_continue(end):
            self._cut = end
            if bills := self._bills():  # so that a budget can stop the next request
                self.emit(UsageUpdate(reduce(add, bills)))
        else:
            self._end(end)

    def _can_continue(self, end: StepEnd) -> bool:
        can_ask_again = self._left > 0 and self._options is not None and self._first.input is not None
        if not can_ask_again or end.purpose != "answer" or end.retrying:
            return False
        message = self._message()
        return bool(message.text.strip()) and not message.tool_calls

    def _message(self) -> Message:
        last = [self.last_text.part] if self.last_text else []
        return Message.assistant(*filter(None, self.parts), *last)

    def on_completed(self) -> None:
        self._upstream.detach()
        cut, self._cut = self._cut, None
        if cut and not self.flow.stop:
            self.guarded(self._continue)
            return
        if cut:
            self.guarded(lambda: self._end(cut))
        super().on_completed()

    def _continue(self) -> None:
        assert self._options and self._first.input is not None
        self._left -= 1
        self._so_far, self._is_prefill = self._message(), self._request.takes_prefill
        history, text = list(self._first.input), self._so_far.text
        if history and history[-1].role == "assistant" and self._is_prefill:  # the program's own prefill
            text = history.pop().text + text
        if self._is_prefill:  # Anthropic refuses one that ends in white space
            history.append(Message.assistant(text.rstrip()))
        else:
            history += [Message.assistant(text), Message.user(_GO_ON + text.rstrip()[-_QUOTED:].lstrip())]
        # With `output`, the provider would make the model begin a new JSON value.
        options = {"tools": self._options.tools or None, "tool_choice": self._options.tool_choice}
        self._subscribe((Transcript(tuple(history)), options))

    def _bills(self) -> list[Usage]:
        return [usage for start, end in self._ended if (usage := billed_usage(start, end))]

    def _end(self, end: StepEnd) -> None:
        self._close_last_text()
        if len(self._ended) > 1:
            end = self._with_totals(end)
        self._ended = []
        super().on_next(end)

    def _with_totals(self, last: StepEnd) -> StepEnd:
        ends, bills = [end for _, end in self._ended], self._bills()
        # If a fallback changed the model, all the requests are still priced as the first model's.
        if any(start.model != self._first.model for start, _ in self._ended):
            bills = [replace(bill, estimated=True) for bill in bills]
        usage = None
        if bills:
            context = bills[-1].context_tokens or bills[-1].total_tokens
            usage = replace(reduce(add, bills), context_tokens=context, requests=tuple(bills))
        costs = [end.cost for end in ends if end.cost]
        cost = reduce(add, costs) if costs and len(costs) == len(bills) else None
        timings = ends[0].timings
        if timings and last.timings:
            duration = last.timings.started_at + last.timings.duration - timings.started_at
            timings = replace(timings, duration=duration)
        message, sent = replace(last.message, usage=usage), any(end.sent for end in ends)
        return replace(
            last, message=message, usage=usage, cost=cost, total_cost=cost, timings=timings, sent=sent
        )


class _Text(Edit):
    """Appends an incoming text part to `shown`, which already holds `before`, and drops repeated text."""

    def __init__(self, stage: _Continuing, shown: Shown, seam: Seam | None, before: Text) -> None:
        self._stage, self._shown, self._seam, self._before = stage, shown, seam, before

    def feed(self, delta: str) -> None:
        self._shown.show(self._seam.feed(delta) if self._seam else delta)

    def release(self) -> None:
        if self._seam:
            self._shown.show(self._seam.flush())

    def end(self, part: Part) -> None:
        assert isinstance(part, Text)
        self.release()
        if self._seam:
            before, dropped, timing = self._before, self._seam.dropped, part.timing
            tokens = (*before.logprobs, *tokens_outside(part.text, part.logprobs, 0, dropped))
            part = reworded(part, self._shown.text, [Splice(0, dropped, len(before.text))])
            if timing and before.timing:
                timing = replace(timing, began=before.timing.began)
            part = replace(
                part, citations=(*before.citations, *part.citations), logprobs=tokens, timing=timing
            )
        if self._shown.index == len(self._stage.parts) - 1:
            self._stage.last_text = _OpenText(self._shown, part)
        else:
            self._shown.close(part)
