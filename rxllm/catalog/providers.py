"""The built-in providers: the makers of models, then clouds and hosts.

docs/providers.md says how each was checked.
"""

from rxllm.catalog.clouds import CLOUDS
from rxllm.catalog.hosts import HOSTS
from rxllm.catalog.model import Provider, Route, Rule
from rxllm.catalog.openai_api import OPENAI_CHAT, OPENAI_RULES, WITH_BREAKPOINTS
from rxllm.catalog.rules import CLAUDE_BINDING_THINKING, LOW_TO_HIGH, MISTRAL_TEMPLATE

_THINKING_SWITCH = {"reasoning_control": "thinking", "json_schema": "json-object"}
_GLM_RULES = (
    Rule(r"glm-5\.[2-9]", wire="openai-chat", dialect={"reasoning_control": "thinking-and-effort"}),
    Rule(r"^glm-(4\.[67]|5(\.\d)?)$", wire="openai-chat", dialect={"tool_stream": True}),
    Rule(r"^glm-4\.5", max_input_tokens=128_000),
    Rule(r"^glm-(4\.[67](?!v)|5(\.1|v-turbo|-code)?$)", max_input_tokens=200_000),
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
        rules=(
            Rule(wire="openai-chat", refuses=("top_k", "seed"), max_stops=5),
            Rule(r"gemini-(?![12])", wire="gemini", dialect={"mixed_tools": True}),
            Rule(r"gemma-3-(4|12|27)b", max_input_tokens=131_072),
        ),
    )


def _alibaba(name: str, host: str) -> Provider:
    return Provider(
        name=name,
        wire="openai-chat",
        base_url=f"https://{host}/compatible-mode/v1",
        key_env=("DASHSCOPE_API_KEY", "ALIBABA_API_KEY"),
        dialect={"reasoning_control": "enable_thinking", "json_schema": "json-object"},
        rules=(
            Rule(r"^qwen-max", max_input_tokens=30_720),
            Rule(r"^qwen3-(max|vl-plus|next)", max_input_tokens=258_048),
            Rule(
                r"^qwen(-|3-coder-|3\.[5-9]-|4-)(plus|flash)|^qwen(3\.[7-9]|4)-max", max_input_tokens=991_808
            ),
            Rule(r"^(deepseek-v4|glm-5\.[23]|kimi-k3)", max_input_tokens=1_000_000),
        ),
    )


_MAKERS = (
    Provider(
        name="openai",
        wire="openai-responses",
        base_url="https://api.openai.com/v1",
        base_url_env=("OPENAI_BASE_URL",),
        key_env=("OPENAI_API_KEY",),
        price_id="openai",
        routes=(OPENAI_CHAT,),
        rules=(
            Rule(r"^gpt-(4\.1|[5-9])", wire="openai-chat", dialect={"cache": "retention"}),
            Rule(r"^gpt-(4\.1|[5-9])", wire="openai-responses", dialect={"long_cache": "24h"}),
            *OPENAI_RULES,
            Rule(WITH_BREAKPOINTS, wire="openai-responses", dialect={"cache_breakpoints": "12h"}),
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
        rules=(
            Rule(r"^claude-", wire="anthropic", dialect={"eager_arguments": "field"}),
            Rule(CLAUDE_BINDING_THINKING, wire="anthropic", dialect={"drop_stale_thinking": True}),
            Rule(r"claude-(opus|sonnet)-5-[6-9]\b", wire="anthropic", dialect={"schema_limits": "raised"}),
            Rule(
                r"claude-(fable-5|mythos-5|opus-4-8|opus-5|sonnet-5-[6-9]\b)",
                wire="anthropic",
                dialect={"system_role": True},
            ),
        ),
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
            Rule(tool_names=r"[a-zA-Z_][a-zA-Z0-9_]{0,63}", refuses=("output-with-tools",)),
            Rule(r"^command-(r|a-(plus|vision))", max_input_tokens=128_000),
            Rule(r"^(command-a-(03|reasoning)|north-mini-code)", max_input_tokens=256_000),
            Rule(r"^command-a-translate", max_input_tokens=8000),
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
            **MISTRAL_TEMPLATE,
            "stream_usage": False,
            "seed_field": "random_seed",
            "reasoning_field": "content",
            "files": "document_url",
        },
        rules=(
            # Mistral continues a message that is marked `prefix`, but repeats it in its answer.
            Rule(prefill=False, refuses=("logprobs",)),
            Rule(r"^(mistral-(small|medium)|magistral-\w+|ministral-\w+)-latest", max_input_tokens=262_144),
            Rule(r"^devstral-.*latest", max_input_tokens=256_000),
            Rule(r"^(pixtral-large|open-mistral-nemo)", max_input_tokens=128_000),
            Rule(r"^mistral-large-latest", max_input_tokens=1_048_576),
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
        rules=(Rule(prefill=False),),
    ),
    Provider(
        name="deepseek",
        wire="openai-chat",
        base_url="https://api.deepseek.com",
        key_env=("DEEPSEEK_API_KEY",),
        price_id="deepseek",
        dialect={**_THINKING_SWITCH, "reasoning_control": "thinking-and-effort", "reasoning_required": True},
        routes=(Route("anthropic", "/anthropic/v1", dialect={"json_schema": False}),),
        rules=(
            Rule(wire="openai-chat", reasoning_levels=("off", "low", "high", "max"), prefill=False),
            Rule(r"deepseek-(v[4-9]|flash)", refuses=("forced-call-with-reasoning",)),
            Rule(refuses=("file",)),
            Rule(r"deepseek-(chat|reasoner|v4-pro)", refuses=("image",)),
            Rule(r"deepseek-reasoner", refuses=("forced-call",)),
            Rule(r"deepseek-(chat|reasoner)", max_input_tokens=131_072),
        ),
    ),
    Provider(
        name="moonshot",
        wire="openai-chat",
        base_url="https://api.moonshot.ai/v1",
        key_env=("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        price_id="moonshotai",
        dialect={**_THINKING_SWITCH, "reasoning_required": True},
        rules=(
            Rule(refuses=("forced-call",)),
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
        dialect={"reasoning_field": None, "user_first": True},
        rules=(Rule(prefill=False), Rule(r"^sonar(?!-deep)", reasoning_levels=())),
    ),
)

PROVIDERS = (*_MAKERS, *CLOUDS, *HOSTS)
