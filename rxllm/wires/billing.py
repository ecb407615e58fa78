"""What several wires need in order to say what a response is billed for."""

from typing import Any

# The names that providers give to the tier that has the list price.
_STANDARD_TIERS = ("", "auto", "default", "standard", "on_demand", "unspecified", "traffic_type_unspecified")


def service_tier(*names: Any) -> str | None:
    """The first of `names` that is not the standard tier. Vertex's "ON_DEMAND_FLEX" becomes "flex"."""
    for name in names:
        if isinstance(name, str) and name.lower() not in _STANDARD_TIERS:
            return name.lower().removeprefix("on_demand_")
    return None


def count_at(document: Any, *path: str) -> int | None:
    """The count at `path`, if it is above zero. A detail of an odd shape must not fail the answer."""
    for name in path:
        if not isinstance(document, dict):
            return None
        document = document.get(name)
    return document if type(document) is int and document > 0 else None
