from inspect import signature

from rxllm.runtime.naming import name_exports, origin, unnamed


def scale(factor: int, *, offset: int = 0):
    return lambda number: number * factor + offset


def test_an_export_keeps_its_signature_and_its_results_know_their_call():
    package = {"scale": scale, "int": int, "other": scale}
    name_exports(package, ["scale", "int"])
    made = package["scale"](2, offset=1)
    assert (made(10), origin(made)) == (21, (scale, (2,), {"offset": 1}))
    assert signature(package["scale"]) == signature(scale)
    assert (unnamed(package["scale"]), package["int"], package["other"]) == (scale, int, scale)
    assert origin(scale(2)) is None
