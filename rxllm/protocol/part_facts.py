"""What a part can say about its content: when it arrived, how likely its tokens were, and what it cites."""

import builtins
from typing import Any

from msgspec import Struct


class PartTiming(Struct, frozen=True, gc=False):
    """When a part of an answer arrived.

    Args:
        began: When it began, in Unix time.
        ended: When it ended or was cut off, in Unix time.

    Example:
        ```python
        from rxllm import Reasoning, sinks, sources

        model = sources.fake([Reasoning("The moon pulls."), "Twice a day."])
        message = await sources.chat(model, "How often?").pipe(sinks.final_message())
        if timing := message.content[0].timing:
            print(f"Thought for {timing.duration:.0f} s")
        ```
    """

    began: float
    ended: float

    @property
    def duration(self) -> float:
        """The seconds between the two. It is never negative, even if the system's clock was set back.

        Example:
            ```python
            from rxllm import PartTiming

            assert PartTiming(began=100, ended=104).duration == 4
            ```
        """
        return max(self.ended - self.began, 0.0)


class Logprob(Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """A token, and how likely the model found it.

    Args:
        token: The token, as the provider spells it.
        logprob: The natural logarithm of its probability. -9999 stands for "too unlikely to tell".
        top_logprobs: The likeliest tokens at this position, which may include this one.
        bytes: Its UTF-8 bytes, if they are not those of `token`, as when it is part of a character.

    Example:
        ```python
        from math import exp

        from rxllm import Logprob, Text

        text = Text("Yes", logprobs=(Logprob("Yes", -0.1, (Logprob("Yes", -0.1), Logprob("No", -2.4))),))
        assert round(exp(text.logprobs[0].logprob), 1) == 0.9
        ```
    """

    token: str
    logprob: float
    top_logprobs: "tuple[Logprob, ...]" = ()
    bytes: builtins.bytes | None = None


class Citation(Struct, frozen=True, gc=False, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """A source that a text cites.

    Args:
        url: Where the source is.
        title: Its title, or the name of its file.
        cited_text: The passage of the source that is cited.
        start: Where the claim begins, as a character offset into the text part that holds the citation.
        end: Where the claim ends.
        provider_data: The citation as the provider wrote it, which is what goes back to that provider.

    Example:
        ```python
        from rxllm import Citation, Text

        text = Text("High tide is at noon.", (Citation(url="https://example.com/tides", start=16, end=20),))
        assert [text.text[cited.start : cited.end] for cited in text.citations] == ["noon"]
        ```
    """

    url: str | None = None
    title: str | None = None
    cited_text: str | None = None
    start: int | None = None
    end: int | None = None
    provider_data: dict[str, Any] | None = None
