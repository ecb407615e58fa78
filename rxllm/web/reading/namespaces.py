"""The Responses API can group functions in a namespace. No other API can, so each becomes `namespace.name`.

Codex sends such groups with every request. `OpenAiResponses` splits the names again in the calls it writes.
"""

from rxllm.wires.reading.fields import Fields, each, fields_of, optional, string


def flat_tools(body: Fields) -> tuple[list[Fields], dict[str, str]]:
    """Returns the request's tools with no groups, and the namespace of each tool that was in one."""
    namespaces: dict[str, str] = {}

    def members_of(value: object) -> list[Fields]:
        group = fields_of(value)
        if group.get("type") != "namespace":
            return [group]
        namespace = string(group, "name")
        members = each(group, "tools", lambda tool: _renamed(fields_of(tool), namespace))
        namespaces.update((member["name"], namespace) for member in members)
        if members:  # the model reads the group's description once, before that of its first tool
            texts = (optional(fields, "description", str) for fields in (group, members[0]))
            members[0]["description"] = "\n\n".join(filter(None, texts))
        return members

    return [tool for members in each(body, "tools", members_of) for tool in members], namespaces


def with_flat_name(item: object) -> object:
    """Returns a call, a result or a `tool_choice`, with the name that `flat_tools` gives its tool."""
    if not (isinstance(item, dict) and item.get("namespace") and item.get("name")):
        return item
    return _renamed(item, string(item, "namespace")) if str(item.get("type")).startswith("function") else item


def _renamed(fields: Fields, namespace: str) -> Fields:
    return fields | {"name": f"{namespace}.{string(fields, 'name')}", "namespace": None}
