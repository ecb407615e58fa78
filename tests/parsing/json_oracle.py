"""What must hold of partial JSON, for the tests and for the fuzzer."""

import json

from rxllm.parsing.partial_json import PartialJson
from rxllm.protocol.arguments import parse_leniently
from rxllm.protocol.json import JsonError


def end_text(parser):
    """Only a bare number or literal needs to be told that the text is whole."""
    if not (parser._path or parser._in_text):
        parser.feed(" ")


def leads_to(part, whole):
    """Whether `part` is `whole` with only its end missing."""
    if type(part) is not type(whole):
        return False
    if isinstance(part, dict):
        return leads_to([[*pair] for pair in part.items()], [[*pair] for pair in whole.items()])
    if isinstance(part, list) and part:
        last = len(part) - 1
        return last < len(whole) and part[:last] == whole[:last] and leads_to(part[last], whole[last])
    return part == (whole[: len(part)] if isinstance(part, str | list) else whole)


def check_prefixes(text, repeats_keys=False):
    whole, stepwise = json.loads(text), PartialJson()
    for length, character in enumerate(text, 1):
        stepwise.feed(character)
        at_once = PartialJson()
        at_once.feed(text[:length])
        assert stepwise.value == at_once.value
        assert repeats_keys or not stepwise.patches or leads_to(stepwise.value, whole)
        at_once.feed(text[length:])
        end_text(at_once)
        assert (repr(at_once.value), at_once.done, at_once.error) == (repr(whole), True, None)


def check_any_text(fragments):
    text, stepwise, at_once = "".join(fragments), PartialJson(20), PartialJson(20)
    for fragment in fragments:
        stepwise.feed(fragment)
    at_once.feed(text)
    end_text(stepwise)
    end_text(at_once)
    assert (stepwise.value, stepwise.done, stepwise.error) == (at_once.value, at_once.done, at_once.error)
    json.dumps(stepwise.value, ensure_ascii=False).encode()  # no half of a surrogate pair
    accepted = stepwise.done and not stepwise.error
    try:
        whole = parse_leniently(text, 20)
    except JsonError as error:
        assert not accepted or "ambiguous" in str(error)
    else:
        assert accepted
        assert stepwise.value == whole
