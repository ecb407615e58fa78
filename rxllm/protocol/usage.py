"""Tokens and money. Unknown is `None`, never 0, and an estimate says that it is one."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, astuple, force_setattr, replace

from rxllm.protocol.errors import MisuseError

_ZERO = Decimal(0)
_MILLION = Decimal(1_000_000)


class Usage(Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """What a request used. A count is `None` if the provider did not report it.

    Args:
        input_tokens: All input, including cache reads and writes, audio and advisors.
        output_tokens: All output, including reasoning, audio, images and advisors.
        cache_read_tokens: The input that was read from the cache.
        cache_write_tokens: The input that was written to the cache.
        cache_write_1h_tokens: The cache writes that last an hour.
        reasoning_tokens: The output that was reasoning.
        reported_cost: Dollars, where the provider says what it charged.
        context_tokens: The size of the conversation, where the billed tokens overstate it.
        estimated: Whether the step ended before the provider's final count.
        input_audio_tokens: The input that was audio, cached or not.
        cache_read_audio_tokens: The cache reads that were audio.
        output_audio_tokens: The output that was audio.
        output_image_tokens: The output that was images.
        web_searches: The web searches that the provider bills for.
        file_searches: The searches of stored files that the provider bills for.
        service_tier: Such as "priority", "flex" or "fast". `None` is the standard tier.
        uncounted: What else may be billed, but has no count here, such as "code_interpreter".
        advisors: The share of the tokens that other models used, when the provider consulted them.
        model: Which model it was, in an item of `advisors`.
        requests: The usage of each request, if a step took several. Each is priced by itself.

    Example:
        ```python
        from rxllm import Usage

        both = Usage(100, 20, web_searches=1) + Usage(50, 5)
        assert (both.total_tokens, both.web_searches) == (175, 1)
        ```
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    reasoning_tokens: int | None = None
    reported_cost: Decimal | None = None
    context_tokens: int | None = None
    estimated: bool = False
    input_audio_tokens: int | None = None
    cache_read_audio_tokens: int | None = None
    output_audio_tokens: int | None = None
    output_image_tokens: int | None = None
    web_searches: int | None = None
    file_searches: int | None = None
    service_tier: str | None = None
    uncounted: tuple[str, ...] = ()
    advisors: "tuple[Usage, ...]" = ()
    model: str | None = None
    requests: "tuple[Usage, ...]" = ()

    def updated(self, later: "Usage") -> "Usage":
        """Merges in a later report of the same request.

        Args:
            later: Its counts replace these, except where it leaves one out or gives 0.
        """
        pairs = zip(astuple(self), astuple(later), strict=True)
        return Usage(*[new if new or old is None else old for old, new in pairs])

    def __add__(self, other: "Usage") -> "Usage":
        """The usage of two requests. A count is unknown only if both lack it."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        total = Usage(
            *[left if right is None else right if left is None else left + right for left, right in pairs]
        )
        return replace(
            total,
            reported_cost=_sum(self.reported_cost, other.reported_cost),
            context_tokens=None,
            requests=(),
            estimated=self.estimated or other.estimated,
            service_tier=self.service_tier if self.service_tier == other.service_tier else None,
            uncounted=tuple(dict.fromkeys(total.uncounted)),
            model=self.model if self.model == other.model else None,
        )

    @property
    def total_tokens(self) -> int:
        """The sum of the input and output that are known."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class Cost(Struct, frozen=True, gc=False, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """What was paid, in dollars. The parts are `None` when the provider reported only a total.

    Args:
        total: The four parts, plus the fees for searches and requests.
        input: For input that did not touch the cache.
        output: For all output.
        cache_read: For input that was read from the cache.
        cache_write: For input that was written to the cache.
        estimated: Whether a count was estimated, or something that is billed had no price.

    Example:
        ```python
        from rxllm import Rates, Usage

        cost = Rates(input=3, output=15).cost(Usage(1000, 100, web_searches=1))
        assert cost.estimated  # these rates have no price for a search
        ```
    """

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


class Rates(
    Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, forbid_unknown_fields=True
):
    """A model's prices: dollars for a million tokens, or for one request or search.

    Any number will do, and is kept as a `Decimal`. Audio and images with no rate are priced as text, and
    searches with no rate as free. Either marks the cost as estimated.

    Args:
        input: For input.
        output: For output, including reasoning.
        cache_read: For cache reads. By default, `input`.
        cache_write: For cache writes. By default, `input`.
        cache_write_1h: For cache writes that last an hour. By default, `cache_write`.
        input_audio: For audio input.
        cache_read_audio: For audio that is read from the cache.
        output_audio: For audio output.
        output_image: For image output.
        request: For each request.
        web_search: For each web search.
        file_search: For each search of stored files.
        tiers: Other `Rates`, each with `above`, `service_tier` or both. The one that fits a request most
            closely prices all of it. A rate that it leaves out stays as it is here.
        above: In a tier: it is for requests with more input tokens than this.
        service_tier: In a tier: it is for requests that were served at this `Usage.service_tier`.

    Example:
        ```python
        from rxllm import Rates, Usage

        rates = Rates(input=3, output=15, tiers=[Rates(above=200_000, input=6, output=22.5)])
        assert rates.cost(Usage(1_000_000, 0)).total == 6
        ```
    """

    input: Decimal | float
    output: Decimal | float
    cache_read: Decimal | float | None = None
    cache_write: Decimal | float | None = None
    cache_write_1h: Decimal | float | None = None
    input_audio: Decimal | float | None = None
    cache_read_audio: Decimal | float | None = None
    output_audio: Decimal | float | None = None
    output_image: Decimal | float | None = None
    request: Decimal | float | None = None
    web_search: Decimal | float | None = None
    file_search: Decimal | float | None = None
    tiers: "Sequence[Rates]" = ()
    above: int = 0
    service_tier: str | None = None

    def __post_init__(self) -> None:
        for name in _PRICES:
            price = getattr(self, name)
            if price is not None or name in ("input", "output"):
                force_setattr(self, name, _checked_price(name, price))
        force_setattr(self, "tiers", tuple(self.tiers))
        for tier in self.tiers:
            if not isinstance(tier, Rates) or tier.tiers or not (tier.above or tier.service_tier):
                raise MisuseError(
                    "A tier is a Rates with `above` or `service_tier`, and no tiers of its own."
                )

    def cost(self, usage: Usage) -> Cost:
        """Prices a request at these rates.

        Args:
            usage: What it used. The share of its advisors is priced at these rates too.
        """
        rates: Any = self._for_request(usage) if self.tiers else self  # every price is a Decimal by now
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        read_rate = rates.input if rates.cache_read is None else rates.cache_read
        input = max((usage.input_tokens or 0) - read - written, 0) * rates.input
        output = (usage.output_tokens or 0) * rates.output
        cache_read = read * read_rate if read else _ZERO
        cache_write = _cache_writes(rates, written, usage.cache_write_1h_tokens or 0) if written else _ZERO
        fees = rates.request or _ZERO
        unpriced = bool(usage.uncounted) or usage.service_tier not in (None, rates.service_tier)
        if _has_media_or_searches(usage):
            # Media has been priced as text, so it adds only the difference.
            cached_audio = usage.cache_read_audio_tokens or 0
            extras = [
                _extra(
                    max((usage.input_audio_tokens or 0) - cached_audio, 0), rates.input_audio, rates.input
                ),
                _extra(cached_audio, rates.cache_read_audio, read_rate),
                _extra(usage.output_audio_tokens, rates.output_audio, rates.output),
                _extra(usage.output_image_tokens, rates.output_image, rates.output),
                _extra(usage.web_searches, rates.web_search),
                _extra(usage.file_searches, rates.file_search),
            ]
            unpriced = unpriced or None in extras
            audio_in, audio_cached, audio_out, images_out, web, files = (extra or _ZERO for extra in extras)
            input += audio_in
            cache_read += audio_cached
            output += audio_out + images_out
            fees += web + files
        return Cost(
            total=(input + output + cache_read + cache_write) / _MILLION + fees,
            input=input / _MILLION,
            output=output / _MILLION,
            cache_read=cache_read and cache_read / _MILLION,
            cache_write=cache_write and cache_write / _MILLION,
            estimated=usage.estimated or unpriced,
        )

    def _for_request(self, usage: Usage) -> "Rates":
        fitting = [
            tier
            for tier in self.tiers
            if (usage.input_tokens or 0) > tier.above and tier.service_tier in (None, usage.service_tier)
        ]
        if not fitting:
            return self
        closest = max(fitting, key=lambda tier: (tier.service_tier is not None, tier.above))
        return _overlaid(self, closest)


_PRICES = Rates.__struct_fields__[: Rates.__struct_fields__.index("tiers")]


def _overlaid(base: Rates, tier: Rates) -> Rates:
    # A tier of the price list leaves nothing out, so it needs no copy.
    if all(
        ours is None or theirs is not None for ours, theirs in zip(astuple(base), astuple(tier), strict=True)
    ):
        return tier
    return replace(base, **{name: value for name, value in asdict(tier).items() if value is not None})


def _checked_price(name: str, given: Any) -> Decimal:
    try:
        price = dollars(given)
    except ArithmeticError:
        price = None
    if price is None or not price.is_finite() or price < 0:
        raise MisuseError(f"The rate for {name} must be a number of dollars, zero or more, not {given!r}.")
    return price


def _cache_writes(rates: Any, written: int, for_an_hour: int) -> Any:
    rate = rates.input if rates.cache_write is None else rates.cache_write
    hour_rate = rate if rates.cache_write_1h is None else rates.cache_write_1h
    return max(written - for_an_hour, 0) * rate + for_an_hour * hour_rate


def _has_media_or_searches(usage: Usage) -> bool:
    media = usage.input_audio_tokens or usage.output_audio_tokens or usage.output_image_tokens
    return bool(media or usage.cache_read_audio_tokens or usage.web_searches or usage.file_searches)


def _extra(count: int | None, rate: Decimal | None, already_paid: Decimal = _ZERO) -> Decimal | None:
    """What `count` units cost beyond what is already paid for them. `None` if they have no rate."""
    if not count:
        return _ZERO
    return None if rate is None else count * (rate - already_paid)
