"""Items that call a built-in tool: who runs them, and what they give."""

from typing import Any

_FOR_THE_CLIENT = {
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
    "shell_call",
}
# xAI reports these searches of its own as custom tool calls.
_X_SEARCHES = {"x_keyword_search", "x_semantic_search", "x_thread_fetch", "x_user_search"}


def needs_answer(item: dict[str, Any]) -> bool:
    """Whether the item is a call that the client must answer."""
    if item.get("execution"):
        return str(item["execution"]) == "client" and str(item.get("type")).endswith("_call")
    hosted = str((item.get("environment") or {}).get("type")).startswith("container")
    return item.get("type") in _FOR_THE_CLIENT and not hosted and item.get("name") not in _X_SEARCHES


def server_tool_name(item: dict[str, Any]) -> str | None:
    """`None` unless the item is the call of a tool that the provider ran itself."""
    type: str = item["type"]
    if not (type.endswith("_call") or type.startswith("openrouter:")) or needs_answer(item):
        return None
    return item.get("name") or type.removesuffix("_call")


def generated_image_type(output_format: str | None) -> str:
    """The media type of an `image_generation_call`'s result."""
    return "image/svg+xml" if output_format == "svg" else f"image/{output_format or 'png'}"
