"""Checks a request body against a vendor's TypedDict, at every depth and with no unknown field allowed."""

from functools import cache

import jsonschema_rs
from pydantic import ConfigDict, TypeAdapter


@cache
def _validator(params):
    schema = TypeAdapter(list[params], config=ConfigDict(extra="forbid")).json_schema()
    for definition in schema["$defs"].values():
        if "properties" in definition:
            definition["additionalProperties"] = False
    return jsonschema_rs.validator_for(schema)


def conforming(body, params):
    _validator(params).validate([body])
    return body
