"""Tokens and money. Unknown is `None`, never 0, and an estimate says that it is one."""

from decimal import Decimal

from msgspec import Struct
from msgspec.structs import astuple, replace


class Usage(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """`input_tokens` includes cache reads and writes, and `output_tokens` includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # a part of cache_write_tokens
    reasoning_tokens: int | None = None
    reported_cost: Decimal | None = None  # dollars, where the provider says what it charged
    context_tokens: int | None = None  # the size of the conversation, where billed tokens overstate it
    estimated: bool = False  # the step ended before the provider's final count

    def updated(self, later: "Usage") -> "Usage":
        """A later report that leaves a count out, or gives 0 for it, does not erase it."""
        pairs = zip(astuple(self), astuple(later), strict=True)
        return Usage(*(new if new or old is None else old for old, new in pairs))

    def __add__(self, other: "Usage") -> "Usage":
        """The usage of two requests. A count is unknown only if both lack it."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        total = Usage(
            *(left if right is None else right if left is None else left + right for left, right in pairs)
        )
        return replace(
            total,
            reported_cost=_sum(self.reported_cost, other.reported_cost),
            context_tokens=None,
            estimated=self.estimated or other.estimated,
        )

    @property
    def total_tokens(self) -> int:
        """The sum of the counts that are known."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class Cost(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """Dollars. `input` is for uncached tokens. The parts are `None` when only a total was reported."""

    total: Decimal
    input: Decimal | None = None
    output: Decimal | None = None
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    estimated: bool = False

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            total=self.total + other.total,
            input=_sum(self.input, other.input),
            output=_sum(self.output, other.output),
            cache_read=_sum(self.cache_read, other.cache_read),
            cache_write=_sum(self.cache_write, other.cache_write),
            estimated=self.estimated or other.estimated,
        )


def _sum(left: Decimal | None, right: Decimal | None) -> Decimal | None:
    return None if left is None or right is None else left + right


Dollars = Decimal | float | int | str


def dollars(amount: Dollars) -> Decimal:
    """Goes through `str`, so that 0.1 means a tenth."""
    return Decimal(str(amount))


class Rates(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. A cache rate that is left out is the input rate."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None
    request: Decimal | None = None  # dollars for each request

    def cost(self, usage: Usage) -> Cost:
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        for_an_hour = usage.cache_write_1h_tokens or 0
        input = _priced(max((usage.input_tokens or 0) - read - written, 0), self.input)
        output = _priced(usage.output_tokens or 0, self.output)
        cache_read = _priced(read, self.cache_read, self.input)
        cache_write = _priced(max(written - for_an_hour, 0), self.cache_write, self.input)
        cache_write += _priced(for_an_hour, self.cache_write_1h, self.cache_write, self.input)
        return Cost(
            total=input + output + cache_read + cache_write + dollars(self.request or 0),
            input=input,
            output=output,
            cache_read=cache_read,
            cache_write=cache_write,
            estimated=usage.estimated,
        )


def _priced(tokens: int, *rates: Decimal | None) -> Decimal:
    if not tokens:
        return Decimal(0)
    return tokens * dollars(next(rate for rate in rates if rate is not None)) / 1_000_000
