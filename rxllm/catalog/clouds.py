"""Built-in providers that are clouds."""

from rxllm.catalog.model import Provider, Route, Rule
from rxllm.catalog.openai_api import OPENAI_CHAT, OPENAI_RULES
from rxllm.catalog.rules import CLAUDE_BINDING_THINKING

_AWS_REGION = "{AWS_REGION|AWS_DEFAULT_REGION}"
_BEDROCK_WITH_SCHEMAS = (
    r"claude-(?!3|fable|(opus|sonnet)-4-(1\b|20))|qwen\.qwen3|zai\.glm|\.kimi-|minimax-m2|nemotron-nano|gemma-3-(12|27)b"
    r"|magistral-small|ministral-3|mistral-large-3|voxtral"
)

_SONNET_4_6 = Rule(r"claude-sonnet-4-6", max_output_tokens=64_000)  # half of what Anthropic itself allows
_CLAUDE_ON_MESSAGES = (
    Rule(r"^claude-(?!3)", wire="anthropic", dialect={"eager_arguments": "beta"}),
    Rule(CLAUDE_BINDING_THINKING, wire="anthropic", dialect={"drop_stale_thinking": True}),
)

_BEDROCK_RULES = (
    _SONNET_4_6,
    # An ARN hides its model, and most are Claude.
    Rule(
        r"^(?!arn:|.*(claude|nova))",
        wire="bedrock",
        refuses=("top_k",),
        dialect={"cache_points": False, "result_status": False, "in_results": ()},
    ),
    Rule(r"^(?!arn:|.*(claude|nova|gpt-))", wire="bedrock", reasoning_levels=()),
    # Bedrock enforces a schema for some models, and any of them can be asked in words.
    Rule(rf"^(?!.*({_BEDROCK_WITH_SCHEMAS}))", wire="bedrock", dialect={"json_schema": False}),
    Rule(
        r"nova",
        wire="bedrock",
        dialect={"in_results": ("image",), "cache_tools": False, "cache_after_pdf": False},
    ),
    Rule(
        r"meta\.|writer\.|mistral\.(?!mistral-large-3|ministral-3)",
        wire="bedrock",
        dialect={"beside_results": ()},
    ),
    Rule(r"meta\.", wire="bedrock", dialect={"in_results": ("image", "document")}),
    Rule(r"mistral\.", wire="bedrock", dialect={"in_results": ("document",)}),
    Rule(
        r"deepseek\.v3\.2|qwen\.|google\.|zai\.|moonshot(ai)?\.|xai\.|minimax\.|nvidia\.|palmyra-vision"
        r"|mistral\.(devstral|magistral|ministral-3|mistral-large-3|voxtral)",
        wire="bedrock",
        refuses=("stop",),
    ),
    Rule(r"xai\.", wire="bedrock", sampling="never"),
    Rule(
        r"^(?!arn:|.*(claude|nova|zai\.|kimi|xai\.|gpt-[5-9]))|gpt-5\.6-(terra|luna)|gpt-6-luna",
        wire="bedrock",
        refuses=("forced-call",),
    ),
)

CLOUDS = (
    Provider(
        name="azure",
        sign_in="azure",
        wire="openai-responses",
        base_url_env=("AZURE_OPENAI_ENDPOINT",),
        path="/openai/v1",
        key_env=("AZURE_OPENAI_API_KEY",),
        price_id="azure",
        routes=(OPENAI_CHAT, Route("anthropic", "/anthropic/v1", models=r"^claude-")),
        rules=(*OPENAI_RULES, *_CLAUDE_ON_MESSAGES),
    ),
    Provider(
        name="vertex",
        sign_in="google",
        wire="gemini",
        base_url="https://{GOOGLE_CLOUD_LOCATION}-aiplatform.googleapis.com/v1"
        "/projects/{GOOGLE_CLOUD_PROJECT}/locations/{GOOGLE_CLOUD_LOCATION}/publishers/google",
        path="/publishers/google",
        host_aliases={
            "global-aiplatform.": "aiplatform.",
            "us-aiplatform.": "aiplatform.us.rep.",
            "eu-aiplatform.": "aiplatform.eu.rep.",
        },
        key_env=("CLOUDSDK_AUTH_ACCESS_TOKEN",),
        key_header="authorization",
        price_id="google",
        routes=(Route("anthropic", "/publishers/anthropic", "authorization", {"vertex": True}, r"^claude-"),),
        rules=(_SONNET_4_6, *_CLAUDE_ON_MESSAGES),
    ),
    Provider(
        name="bedrock",
        sign_in="aws",
        wire="bedrock",
        base_url=f"https://bedrock-runtime.{_AWS_REGION}.amazonaws.com",
        base_url_env=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
        key_env=("AWS_BEARER_TOKEN_BEDROCK",),
        key_required=False,  # without one, the request is signed
        price_id="aws",
        routes=(Route("openai-chat", "/openai/v1"),),
        rules=_BEDROCK_RULES,
    ),
    Provider(
        name="bedrock-mantle",
        wire="openai-responses",
        base_url=f"https://bedrock-mantle.{_AWS_REGION}.api.aws/v1",
        path="/v1",
        key_env=("AWS_BEARER_TOKEN_BEDROCK",),
        routes=(Route("openai-responses", "/openai/v1", models=r"gpt-[5-9]"),),
    ),
    Provider(
        name="cloudflare",
        wire="openai-chat",
        base_url="https://api.cloudflare.com/client/v4/accounts/{CLOUDFLARE_ACCOUNT_ID}/ai/v1",
        key_env=("CLOUDFLARE_API_TOKEN",),
        price_id="cloudflare",
    ),
    Provider(
        name="databricks",
        wire="openai-chat",
        base_url_env=("DATABRICKS_HOST",),
        path="/serving-endpoints",
        key_env=("DATABRICKS_TOKEN",),
        price_id="databricks",
    ),
    Provider(
        name="snowflake",
        wire="openai-chat",
        base_url="https://{SNOWFLAKE_ACCOUNT}.snowflakecomputing.com/api/v2/cortex/v1",
        key_env=("SNOWFLAKE_TOKEN",),
        dialect={"max_tokens_field": "max_completion_tokens"},
    ),
)
