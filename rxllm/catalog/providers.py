"""The built-in providers: makers of models, then clouds. docs/providers.md says how each was checked."""

from rxllm.catalog.hosts import HOSTS
from rxllm.catalog.model import Provider, Route, Rule
from rxllm.catalog.rules import CLAUDE_BINDING_THINKING, LOW_TO_HIGH

_OPENAI_CHAT = Route(
    "openai-chat",
    dialect={"max_tokens_field": "max_completion_tokens", "reasoning_field": None, "json_schema": "strict"},
)
_OPENAI_RULES = (Rule(refuses=("top_k",)), Rule(r"^(gpt-[5-9]|o3|o4)", refuses=("stop",)))

_THINKING_SWITCH = {"reasoning_control": "thinking", "json_schema": "json-object"}
_GLM_RULES = (
    Rule(r"glm-5\.[2-9]", wire="openai-chat", dialect={"reasoning_control": "thinking-and-effort"}),
)


def _google(name: str) -> Provider:
    return Provider(
        name=name,
        wire="gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta",
        base_url_env=("GOOGLE_GEMINI_BASE_URL",),
        path="/v1beta",
        key_env=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        price_id="google",
        routes=(Route("openai-chat", "/v1beta/openai", dialect={"reasoning_field": None}),),
        rules=(Rule(wire="openai-chat", refuses=("top_k", "seed")),),
    )


def _alibaba(name: str, host: str) -> Provider:
    return Provider(
        name=name,
        wire="openai-chat",
        base_url=f"https://{host}/compatible-mode/v1",
        key_env=("DASHSCOPE_API_KEY", "ALIBABA_API_KEY"),
        dialect={"reasoning_control": "enable_thinking", "json_schema": "json-object"},
    )


_MAKERS = (
    Provider(
        name="openai",
        wire="openai-responses",
        base_url="https://api.openai.com/v1",
        base_url_env=("OPENAI_BASE_URL",),
        key_env=("OPENAI_API_KEY",),
        price_id="openai",
        routes=(_OPENAI_CHAT,),
        rules=(
            *_OPENAI_RULES,
            Rule(r"^gpt-(4\.1|[5-9])", wire="openai-chat", dialect={"cache": "retention"}),
            Rule(r"^gpt-(4\.1|[5-9])", wire="openai-responses", dialect={"long_cache": "24h"}),
        ),
    ),
    Provider(
        name="anthropic",
        wire="anthropic",
        base_url="https://api.anthropic.com/v1",
        base_url_env=("ANTHROPIC_BASE_URL",),
        path="/v1",
        key_env=("ANTHROPIC_API_KEY",),
        price_id="anthropic",
        rules=(Rule(CLAUDE_BINDING_THINKING, wire="anthropic", dialect={"drop_stale_thinking": True}),),
    ),
    _google("google"),
    _google("gemini"),
    Provider(
        name="cohere",
        wire="cohere",
        base_url="https://api.cohere.com/v2",
        base_url_env=("CO_API_URL",),
        path="/v2",
        key_env=("CO_API_KEY", "COHERE_API_KEY"),
        price_id="cohere",
        routes=(Route("openai-chat", "/compatibility/v1"),),
        rules=(
            Rule(r"^(command-r|c4ai|command-a-(03|vision|translate))", reasoning_levels=()),
            Rule(r"^(command-r|c4ai)", max_output_tokens=4000),
            Rule(r"^command-a-(03|vision|translate)", max_output_tokens=8000),
        ),
    ),
    Provider(
        name="mistral",
        wire="openai-chat",
        base_url="https://api.mistral.ai/v1",
        key_env=("MISTRAL_API_KEY",),
        price_id="mistral",
        dialect={
            "call_ids": "[a-zA-Z0-9]{9}",
            "stream_usage": False,
            "seed_field": "random_seed",
            "reasoning_field": "content",
            "files": "document_url",
        },
        rules=(
            Rule(r"tral", reasoning_levels=()),
            Rule(r"mistral-(small|medium)(-latest|-26|-3[.-]5|-3$|$)", reasoning_levels=("off", "high")),
            Rule(r"magistral-\w+-latest", reasoning_levels=("off", "high")),
            Rule(r"mistral-large-(4|latest)", reasoning_levels=LOW_TO_HIGH),
        ),
    ),
    Provider(
        name="xai",
        wire="openai-chat",
        base_url="https://api.x.ai/v1",
        key_env=("XAI_API_KEY",),
        price_id="x-ai",
    ),
    Provider(
        name="deepseek",
        wire="openai-chat",
        base_url="https://api.deepseek.com",
        key_env=("DEEPSEEK_API_KEY",),
        price_id="deepseek",
        dialect={**_THINKING_SWITCH, "reasoning_control": "thinking-and-effort", "reasoning_required": True},
        routes=(Route("anthropic", "/anthropic/v1", dialect={"json_schema": False}),),
        rules=(Rule(wire="openai-chat", reasoning_levels=("off", "low", "high", "max")),),
    ),
    Provider(
        name="moonshot",
        wire="openai-chat",
        base_url="https://api.moonshot.ai/v1",
        key_env=("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        price_id="moonshotai",
        dialect={**_THINKING_SWITCH, "reasoning_required": True},
        rules=(
            Rule(r"moonshot-v1|kimi-k2(-|\.7)", reasoning_levels=()),
            Rule(
                r"kimi-k[3-9]", wire="openai-chat", sampling="never", dialect={"reasoning_control": "effort"}
            ),
        ),
    ),
    Provider(
        name="zai",
        wire="openai-chat",
        base_url="https://api.z.ai/api/paas/v4",
        base_url_env=("ZAI_BASE_URL",),
        key_env=("ZAI_API_KEY",),
        price_id="zai",
        dialect=_THINKING_SWITCH,
        rules=_GLM_RULES,
    ),
    Provider(
        name="zhipu",
        wire="openai-chat",
        base_url="https://open.bigmodel.cn/api/paas/v4",
        key_env=("ZHIPU_API_KEY",),
        price_id="zhipuai",
        dialect=_THINKING_SWITCH,
        rules=_GLM_RULES,
    ),
    _alibaba("alibaba", "dashscope-intl.aliyuncs.com"),
    _alibaba("alibaba-cn", "dashscope.aliyuncs.com"),
    Provider(
        name="minimax",
        wire="anthropic",
        base_url="https://api.minimax.io/anthropic/v1",
        path="/anthropic/v1",
        key_env=("MINIMAX_API_KEY",),
        price_id="minimax",
        dialect={"json_schema": False},
        routes=(Route("openai-chat", "/v1"),),
    ),
    Provider(
        name="perplexity",
        wire="openai-chat",
        base_url="https://api.perplexity.ai",
        key_env=("PERPLEXITY_API_KEY",),
        price_id="perplexity",
        dialect={"reasoning_field": None},
        rules=(Rule(r"^sonar(?!-deep)", reasoning_levels=()),),
    ),
)

_AWS_REGION = "{AWS_REGION|AWS_DEFAULT_REGION}"
_BEDROCK_WITH_SCHEMAS = (
    r"claude-\w+-4-[56]|qwen\.qwen3|zai\.glm|\.kimi-|minimax-m2|nemotron-nano|gemma-3-(12|27)b"
    r"|magistral-small|ministral-3|mistral-large-3|voxtral"
)

_CLOUDS = (
    Provider(
        name="azure",
        sign_in="azure",
        wire="openai-responses",
        base_url_env=("AZURE_OPENAI_ENDPOINT",),
        path="/openai/v1",
        key_env=("AZURE_OPENAI_API_KEY",),
        price_id="azure",
        routes=(_OPENAI_CHAT, Route("anthropic", "/anthropic/v1", models=r"^claude-")),
        rules=_OPENAI_RULES,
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
        rules=(
            # An ARN hides its model, and most are Claude.
            Rule(
                r"^(?!arn:|.*(claude|nova))",
                wire="bedrock",
                refuses=("top_k",),
                dialect={"cache_points": False, "result_status": False},
            ),
            Rule(r"^(?!arn:|.*(claude|nova|gpt-))", wire="bedrock", reasoning_levels=()),
            # Bedrock enforces a schema for some models, and any of them can be asked in words.
            Rule(rf"^(?!.*({_BEDROCK_WITH_SCHEMAS}))", wire="bedrock", dialect={"json_schema": False}),
        ),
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

PROVIDERS = (*_MAKERS, *_CLOUDS, *HOSTS)
