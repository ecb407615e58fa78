from inspect import signature

import pytest

from rxllm.pipelines.specs.calls import parameters
from rxllm.pipelines.specs.guards import CONNECTION
from rxllm.runtime.naming import SPEC_OPTIONS, named, origin, unnamed


def scale(factor: int, *, offset: int = 0):
    return lambda number: number * factor + offset


def test_a_named_function_keeps_its_signature_and_its_results_know_their_call():
    made = named(scale)(2, offset=1)
    assert (made(10), origin(made)) == (21, (scale, (2,), {"offset": 1}))
    assert (signature(named(scale)), unnamed(named(scale))) == (signature(scale), scale)
    assert origin(scale(2)) is None


@pytest.mark.parametrize("function", SPEC_OPTIONS, ids=lambda function: function.__name__)
def test_the_options_listed_for_specs_exist_and_choose_no_connection(function):
    assert set(SPEC_OPTIONS[function]) <= parameters(function).keys() - CONNECTION
