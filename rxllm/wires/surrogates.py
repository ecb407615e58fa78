"""Mends a surrogate pair that a server cut between two deltas."""

from collections.abc import Hashable

from msgspec.structs import replace

from rxllm.protocol.fragments import CallFragment, Close, End, Finish, Fragment, Piece, ScoredPiece
from rxllm.protocol.json import well_formed


class SurrogateMender:
    """Holds a trailing first half until its part's next text. A half that stays alone becomes U+FFFD."""

    def __init__(self) -> None:
        self._halves: dict[Hashable, tuple[str, Piece | CallFragment]] = {}

    def mend(self, fragments: list[Fragment]) -> list[Fragment]:
        mended: list[Fragment] = []
        for item in fragments:
            if isinstance(item, Piece):
                text = self._joined((item.kind, item.key), item.text, Piece(item.kind, "\ufffd", item.key))
                mended += [replace(item, text=text)] if text or type(item) is ScoredPiece else []
            elif isinstance(item, CallFragment):
                text = self._joined(item.index, item.arguments, CallFragment(item.index, "\ufffd"))
                mended.append(well_formed(replace(item, arguments=text)))
            else:
                if isinstance(item, Close | Finish | End):
                    mended += [alone for _, alone in self._halves.values()]
                    self._halves.clear()
                mended.append(well_formed(item))
        return mended

    def _joined(self, part: Hashable, text: str, alone: Piece | CallFragment) -> str:
        if part in self._halves:
            text = self._halves.pop(part)[0] + text
        if "\ud800" <= text[-1:] <= "\udbff":
            self._halves[part] = text[-1], alone
            text = text[:-1]
        return well_formed(text)
