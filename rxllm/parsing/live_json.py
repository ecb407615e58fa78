"""Partial JSON as models and servers send it: a call's arguments, and an answer."""

import re

from rxllm.parsing.json_patches import Patch
from rxllm.parsing.partial_json import PartialJson

_FENCE = re.compile(r"\s*(?:`{1,3}\w{0,8}\s*)?")
_OBJECT_WITH_KEY = re.compile(r'\s*\{\s*"')


def opens_object(fragment: str) -> bool:
    """Whether it begins an object and its first key, as each version of cumulative arguments does."""
    return bool(_OBJECT_WITH_KEY.match(fragment))


class LiveArguments:
    """Some servers send a `{}` or `null` placeholder first, and some all the text so far in each fragment.

    As in the final parse, plain concatenation wins for as long as it is JSON. When it breaks, `json` is
    replaced by a parser that starts over, with a `set` of the whole value.
    """

    def __init__(self, max_depth: int) -> None:
        self.json = PartialJson(max_depth)
        self._max_depth = max_depth
        self._previous = ""
        self._cumulative = False

    def feed(self, fragment: str) -> list[Patch]:
        previous, self._previous = self._previous, fragment
        if self._cumulative and fragment.startswith(previous):
            return self.json.feed(fragment[len(previous) :])
        self._cumulative = False
        patches = self.json.feed(fragment)
        if self.json.error and fragment.lstrip().startswith("{"):
            self._cumulative = previous.lstrip().startswith("{") and fragment.startswith(previous)
            if self._cumulative or len(self.json.patches) <= 1:
                self.json = PartialJson(self._max_depth)
                return self.json.feed(fragment)
        return patches


class LiveAnswer:
    """Text is an answer in JSON if it begins with an object or an array, bare or in a code fence."""

    def __init__(self, max_depth: int) -> None:
        self.json = PartialJson(max_depth)
        self._lead: str | None = ""  # what has come before the JSON, until that begins

    def feed(self, fragment: str) -> list[Patch]:
        if self._lead is None:
            return self.json.feed(fragment)
        text = self._lead + fragment
        rest = _FENCE.sub("", text, count=1)
        if not rest:
            self._lead = re.sub(r"\s+", " ", text)
            return []
        self._lead = None
        if rest[0] not in "{[":
            self.json.error = "the text is not an object or an array"
        return self.json.feed(rest)
