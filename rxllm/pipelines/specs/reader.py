"""From the data of a spec to calls: its source, operators and sink."""

from rxllm.pipelines.specs.calls import Invocation, item_types, parameters
from rxllm.pipelines.specs.entries import SECTIONS, check_fit, misplaced, read_entry
from rxllm.pipelines.specs.location import SpecLocation
from rxllm.pipelines.specs.text import plain
from rxllm.pipelines.specs.values import kind_of
from rxllm.protocol.errors import unknown_name
from rxllm.runtime.naming import FUNCTIONS, Role

VERSION = 1


def read_spec(data: object, location: SpecLocation) -> tuple[Invocation | None, list[Invocation]]:
    """The source, and then the operators with the sink as the last."""
    spec = plain(data, location)
    if spec in (None, {}):
        raise location.error("The spec is empty.")
    if not isinstance(spec, dict):
        raise location.error(
            f'A spec is a mapping with "source", "operators" and "sink", not {kind_of(spec)}.'
        )
    if (version := spec.get("version", VERSION)) not in (VERSION, str(VERSION)):
        raise (location / "version").error(f"This rxllm reads version {VERSION} specs, not {version!r}.")
    for key in spec:
        if key not in SECTIONS:
            raise (location / key).error(_unknown_section(key), key)
    operators = [] if spec.get("operators") is None else spec["operators"]
    if not isinstance(operators, list):
        raise (location / "operators").error(
            f'Expected a list, not {kind_of(operators)}. Each operator starts with "- " in YAML, '
            "and with [[operators]] in TOML.",
            operators,
        )
    calls: list[Invocation] = []

    def add(entry: object, role: Role, at: SpecLocation) -> None:
        call = read_entry(entry, role, at)
        if calls:
            check_fit(calls[-1], item_types(call.function)[0], call.name, at)
        calls.append(call)

    if has_source := spec.get("source") is not None:
        add(spec["source"], "source", location / "source")
    for position, entry in enumerate(operators):
        add(entry, "operator", location / "operators" / position)
    if spec.get("sink") is not None:
        add(spec["sink"], "sink", location / "sink")
    return (calls[0], calls[1:]) if has_source else (None, calls)


def _unknown_section(key: str) -> str:
    if key in parameters(FUNCTIONS["source"]["chat"]):
        return f"This is an option of a source: source: {{chat: {{{key}: ...}}}}."
    return misplaced(key) or str(unknown_name("key", key, SECTIONS))
