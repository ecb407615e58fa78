"""How hard a model is asked to think."""

from collections.abc import Collection
from typing import Literal, get_args

ReasoningLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
LEVELS: tuple[ReasoningLevel, ...] = get_args(ReasoningLevel)

BUDGETS: dict[ReasoningLevel, int] = {
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16384,
    "xhigh": 24576,
    "max": 32768,
}


def nearest_level(wanted: ReasoningLevel, supported: Collection[str]) -> ReasoningLevel | None:
    """The nearest supported level, looking upward first. `None` for a model that has no such control."""
    at = LEVELS.index(wanted)
    return next((level for level in (*LEVELS[at:], *reversed(LEVELS[:at])) if level in supported), None)


def levels_between(lowest: ReasoningLevel, highest: ReasoningLevel) -> tuple[ReasoningLevel, ...]:
    return LEVELS[LEVELS.index(lowest) : LEVELS.index(highest) + 1]
