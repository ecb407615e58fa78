"""A text, reasoning or refusal part that is still arriving."""

from collections.abc import Hashable
from time import time

from rxllm.parsing.logprobs import find_tokens
from rxllm.protocol.events import TEXT_DELTAS
from rxllm.protocol.fragments import Annotation
from rxllm.protocol.part_facts import Citation, Logprob, PartTiming
from rxllm.protocol.parts import Part, Reasoning, Refusal, Text, TextKind

_NO_FACTS = Annotation("text")


class OpenText:
    """The builder appends to `pieces` and `logprobs`, and makes its deltas with `delta`."""

    __slots__ = ("_began", "_citations", "_facts", "delta", "index", "key", "kind", "logprobs", "pieces")

    def __init__(self, index: int, kind: TextKind, key: Hashable) -> None:
        self.index, self.kind, self.key = index, kind, key
        self.delta = TEXT_DELTAS[kind]
        self.pieces: list[str] = []
        self.logprobs: list[Logprob] = []
        self._citations: list[Citation] = []
        self._facts = _NO_FACTS
        self._began = time()

    def annotate(self, new: Annotation) -> None:
        """Citations add up. Any other fact replaces the earlier one."""
        old = self._facts
        self._citations += new.citations
        data = (old.provider_data or {}) | new.provider_data if new.provider_data else old.provider_data
        self._facts = Annotation(
            self.kind,
            signature=new.signature or old.signature,
            encrypted_content=new.encrypted_content or old.encrypted_content,
            provider_data=data,
            timing=new.timing or old.timing,
            logprobs=new.logprobs or old.logprobs,
        )

    def finished(self, unplaced: list[Logprob]) -> Part:
        """The part. `unplaced` are tokens that came with no text, as when a server sends them all at once."""
        text, facts = "".join(self.pieces), self._facts
        timing = facts.timing or PartTiming(self._began, time())
        if self.kind == "reasoning":
            return Reasoning(
                text, facts.signature, facts.encrypted_content, facts.provider_data, timing=timing
            )
        if self.kind == "refusal":
            return Refusal(text, facts.provider_data, timing=timing)
        logprobs = facts.logprobs or tuple(self.logprobs)
        if unplaced and not logprobs:
            logprobs = find_tokens(text, unplaced)
        return Text(text, tuple(self._citations), facts.provider_data, None, logprobs, timing=timing)
