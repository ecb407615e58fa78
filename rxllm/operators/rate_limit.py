"""A cap on the requests and tokens of any period of `per` seconds.

Time is cut into slots of a hundredth of the period. What a request uses is counted in the slot that it starts
in, until one period after that slot's end. A counter's name is its kind and the time when it stops counting.
"""

from decimal import Decimal
from functools import lru_cache
from math import ceil, inf, isfinite

from rxllm.operators.limiting.limiter import Limiter, Verdict
from rxllm.operators.limiting.metering import Metering
from rxllm.operators.limiting.request import ZERO, Request
from rxllm.operators.misuse import require_count
from rxllm.protocol.errors import ErrorInfo, MisuseError
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.store import LimitStore
from rxllm.protocol.usage import Usage
from rxllm.runtime.flow import Stop
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.stores.tally import Counters

_SLOTS = 100
_FIRST_GUESS = 1024  # output tokens of a request with no `max_tokens`, before any answer has been seen
_LONGEST_PAUSE = 600  # seconds, whatever a Retry-After says
_ONE = Decimal(1)


class RateLimit(Limiter):
    """The most requests and tokens in any `per` seconds, for any number of streams on any threads.

    Args:
        requests: The most requests.
        tokens: The most tokens, input and output together. Give this, `requests`, or both.
        per: The length of the period, in seconds.
        store: Where workers share the limit.
        key: The limit's name in `store`.

    Example:
        ```python
        from rxllm import RateLimit, sinks, sources
        from rxllm import operators as ops

        limit = RateLimit(requests=500, tokens=200_000)
        await sources.chat(sources.fake("Hello."), "Hi").pipe(ops.rate_limit(limit), sinks.result())
        ```
    """

    _rank = 2  # last, so that a request is sent at the time that it is counted for

    spec_options = ("requests", "tokens", "per")

    def __init__(
        self,
        *,
        requests: int | None = None,
        tokens: int | None = None,
        per: float = 60,
        store: LimitStore | None = None,
        key: str | None = None,
    ) -> None:
        if requests is None and tokens is None:
            raise MisuseError("A RateLimit needs requests, tokens, or both.")
        for name, most in ("requests", requests), ("tokens", tokens):
            if most is not None:
                require_count(name, most, least=1)
        if not (isinstance(per, int | float) and isfinite(per) and per > 0):
            raise MisuseError(f"per is a number of seconds above 0, not {per!r}.")
        super().__init__(store, key, f"rate:{float(per)}")
        self.requests, self.tokens, self.per = requests and int(requests), tokens and int(tokens), per
        self._usual_output: float = _FIRST_GUESS

    def __repr__(self) -> str:
        return f"RateLimit(requests={self.requests}, tokens={self.tokens}, per={self.per})"

    def _prepare(self, request: Request) -> None:
        if self.tokens:
            output = request.max_tokens or ceil(self._usual_output)
            request.input_amount = Decimal(request.input.total_tokens)
            request.expected = min(request.input_amount + output, Decimal(self.tokens))

    def _judge(self, request: Request, reserved: Decimal, ahead: list[Decimal]) -> Verdict:
        if self.tokens and request.input_amount > self.tokens:
            message = (
                f"This request's input, of about {request.input_amount} tokens, can never fit "
                f"a RateLimit of {self.tokens} tokens in {self.per:g} s."
            )
            return Stop(error=ErrorInfo("invalid-request", message))
        self._tidy(self._counters)
        times = [self._time_with_room("pause", ZERO)]
        if self.requests:
            times.append(self._time_with_room("requests", Decimal(self.requests - len(ahead) - 1)))
        if self.tokens:
            times.append(self._time_with_room("tokens", self.tokens - sum(ahead, request.expected)))
        return max(max(times) - self._now(), 0)

    def _time_with_room(self, kind: str, most: Decimal) -> float:
        """When the counters of a kind will add up to no more than `most`."""
        counts = {name: count for name, count in self._counters.items() if name.startswith(kind)}
        excess = sum(counts.values()) - most
        if excess <= 0:
            return 0
        for name in sorted(counts, key=_end_of):
            excess -= counts[name]
            if excess <= 0:
                return _end_of(name)
        return inf

    def _start(self, request: Request) -> None:
        self._tidy(self._counters)
        request.slot_end, request.charged = self._slot_end(), request.expected
        self._count(f"requests@{request.slot_end}", _ONE)
        self._count(f"tokens@{request.slot_end}", request.charged)

    def _charge(self, request: Request, usage: Usage | None, end: StepEnd | None) -> None:
        tokens = Decimal(usage.total_tokens) if usage and self.tokens else ZERO
        change, request.charged = tokens - request.charged, tokens
        # Tokens beyond the estimate count from now: a long answer may outlast the period that it began in.
        self._count(f"tokens@{self._slot_end() if change > 0 else request.slot_end}", change)
        if end is None or not end.sent:
            self._count(f"requests@{request.slot_end}", -_ONE)
        if end and end.error and (seconds := end.error.retry_after):
            self._count(f"pause@{ceil((self._now() + min(seconds, _LONGEST_PAUSE)) * 100) / 100}", _ONE)
        if usage and usage.output_tokens:
            self._usual_output += (usage.output_tokens - self._usual_output) / 2

    def _slot_end(self) -> float:
        width = self.per / _SLOTS
        return ceil(self._now() / width) * width + self.per

    def _tidy(self, counters: Counters) -> None:
        now = self._now()
        for name in [name for name in counters if _end_of(name) <= now]:
            del counters[name]


@lru_cache(maxsize=4096)
def _end_of(counter: str) -> float:
    return float(counter.partition("@")[2])


@in_specs("operator", "limit")
def rate_limit(limit: RateLimit) -> Operator[Event, Event]:
    """Makes every request upstream wait its turn: retries, hedges, summaries and sub-agents too.

    So does a request that a tool makes in its body.

    A provider's `Retry-After` holds back everyone who shares the limit. A request whose input alone is more
    than the limit's tokens fails as `invalid-request`, unsent.

    Args:
        limit: The limit to keep to.

    Example:
        ```python
        from rxllm import RateLimit, pipelines, sources
        from rxllm import operators as ops

        agent = pipelines.loop(sources.fake("Hello."), "Hi")
        end = await agent.pipe(ops.rate_limit(RateLimit(requests=10, per=1)))
        ```
    """
    if not isinstance(limit, RateLimit):
        raise MisuseError(
            f"rate_limit takes RateLimit(requests=...) or RateLimit(tokens=...), not {limit!r}."
        )
    return operator(lambda: Metering(limit))
