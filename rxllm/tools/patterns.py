"""Schemas from pydantic or zod may hold patterns in syntax that JSON Schema does not have."""

import re
from typing import Any

_PIECE = re.compile(r"\\[wdsWDS]-|-(?=\\[wdsWDS])|\\.", re.DOTALL)


def with_standard_patterns(schema: Any) -> Any:
    """A copy in which each pattern means the same, in syntax that the validator takes."""
    if isinstance(schema, list):
        return list(map(with_standard_patterns, schema))
    if not isinstance(schema, dict):
        return schema
    return {keyword: _standard_value(keyword, value) for keyword, value in schema.items()}


def _standard_value(keyword: str, value: Any) -> Any:
    if keyword == "pattern" and isinstance(value, str):
        return _standard(value)
    if keyword == "patternProperties" and isinstance(value, dict):
        return {_standard(pattern): with_standard_patterns(each) for pattern, each in value.items()}
    return value if keyword in ("const", "enum") else with_standard_patterns(value)


def _standard(pattern: str) -> str:
    return _PIECE.sub(lambda piece: _standard_piece(piece[0]), pattern)


def _standard_piece(piece: str) -> str:
    if piece == r"\Z":  # Python's end of the text
        return "$"
    if piece.endswith("-") and piece != r"\-":  # in `[\w-.]`, JavaScript takes the hyphen as itself
        return piece.removesuffix("-") + r"\-"
    return piece
