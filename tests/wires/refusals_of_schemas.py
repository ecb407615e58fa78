"""More rules for refusals.py: the schemas of tools and of the output."""

from tests.wires.refusals import CLAUDE, OPENAI, rule
from tests.wires.sent_request import nodes


def _schema_nodes(sent):
    return nodes([tool["schema"] for tool in sent.tools])


def _strict_schemas(sent):
    output = [sent.output] if sent.output and sent.output.get("strict", "claude" in sent.model) else []
    return [each["schema"] for each in (*output, *(tool for tool in sent.tools if tool.get("strict")))]


def _strict_objects(sent):
    return [node for node in nodes(_strict_schemas(sent)) if node.get("type") == "object"]


def _too_complex(sent):
    objects = _strict_objects(sent)
    fields = [
        (name in node.get("required", ()), each)
        for node in objects
        for name, each in node["properties"].items()
    ]
    unions = sum("anyOf" in each or isinstance(each.get("type"), list) for _, each in fields)
    return unions > 16 or sum(not required for required, _ in fields) > 24 or len(_strict_schemas(sent)) > 21


rule(
    "union-at-root",
    rf"{CLAUDE}|{OPENAI}",
    "github.com/mobile-next/mobile-mcp/issues/344",
    lambda s: any(
        t["schema"].keys() & {"anyOf", "oneOf", "allOf"} or t["schema"].get("type") != "object"
        for t in s.tools
    ),
)
rule(
    "no-properties",
    OPENAI,
    "github.com/spring-projects/spring-ai/issues/4776",
    lambda s: any("properties" not in t["schema"] for t in s.tools),
)
rule(
    "array-without-items",
    OPENAI,
    "OpenAI: 'array schema items is not an object'",
    lambda s: any(
        n.get("type") == "array" and not isinstance(n.get("items"), dict) for n in _schema_nodes(s)
    ),
)
rule(
    "enum-without-type",
    " moonshot/",
    "github.com/anomalyco/opencode/issues/40127",
    lambda s: any("enum" in n and "type" not in n for n in _schema_nodes(s)),
)
rule(
    "open-strict-object",
    rf"{CLAUDE}|{OPENAI}",
    "the `transform_schema` and `to_strict_json_schema` of Anthropic's and OpenAI's SDKs",
    lambda s: any(node.get("additionalProperties") is not False for node in _strict_objects(s)),
)
rule(
    "optional-strict-field",
    OPENAI,
    "the OpenAI SDK's `to_strict_json_schema`",
    lambda s: any(set(node["properties"]) != set(node.get("required", ())) for node in _strict_objects(s)),
)
rule(
    "too-complex",
    rf"(?!.* anthropic/claude-\w+-5-6){CLAUDE}",
    "PAI profiles/anthropic.py, `_STANDARD_MAX_STRICT_*`",
    _too_complex,
)
rule(
    "output-root",
    OPENAI,
    "github.com/clay-good/OpenLore/issues/52",
    lambda s: s.output and s.output["schema"].get("type") != "object",
)
rule(
    "output-with-tools",
    r" (groq|cohere|cerebras|ollama)/",
    "Cohere's response_format_v2.py; vercel/ai#16540; ollama/ollama#11185",
    lambda s: s.output and s.tools,
)
