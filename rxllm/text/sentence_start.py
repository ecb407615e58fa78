"""Tells a part that begins a new sentence from one that goes on with the last word of the part before it."""

import re
from unicodedata import category

_LONGEST_OPENING = 40  # characters
_OPENING = re.compile(r"(?:[#>*-]+ )?(\S*)")  # a word, which may follow the mark of a heading or a list item
_OPENERS = r'[*_`"(¿¡\u2018-\u201f]*'  # the range is of curly quotes
_CLOSERS = r'[*_`").,:;!?…\u2018-\u201f]*'
_WORD = re.compile(rf"{_OPENERS}([^\W\d_]+(?:['\u2019][^\W\d_]+)?){_CLOSERS}")


def starts_sentence(text: str, at: int, is_whole: bool) -> bool | None:
    """Whether a sentence starts at `at`, with no space before it. `None` if that takes more text to tell.

    It does if its first word is spelt like "Next": one capital, then small letters. In a script with no
    capitals, it does if the text changes to that script there.
    """
    before, after = text[at - 1], text[at : at + _LONGEST_OPENING]
    if before.isspace():
        return False
    if after and category(after[0]) == "Lo":
        return category(before) != "Lo"
    opening = _OPENING.match(after)
    assert opening
    if opening.end() == len(after) < _LONGEST_OPENING and not is_whole:
        return None
    word = _WORD.fullmatch(opening[1])
    return bool(word and word[1][0].isupper() and word[1] == word[1].capitalize())
