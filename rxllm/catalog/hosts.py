"""Built-in providers that serve others' models: gateways, inference hosts and local servers."""

from typing import Any

from rxllm.catalog.model import Provider, Route, Rule
from rxllm.catalog.rules import LOW_TO_HIGH, OFF_TO_HIGH


def _hosted(name: str, base_url: str, *key_env: str, **more: Any) -> Provider:
    return Provider(name=name, wire="openai-chat", base_url=base_url, key_env=key_env, **more)


def _local(name: str, port: int, variables: str, *rules: Rule, **more: Any) -> Provider:
    return _hosted(
        name,
        f"http://127.0.0.1:{port}/v1",
        f"{variables}_API_KEY",
        base_url_env=(f"{variables}_BASE_URL",),
        path="/v1",
        key_required=False,
        routes=(_LOCAL_RESPONSES, Route("anthropic", key_header="authorization")),
        rules=(_OUTPUT_OR_TOOLS, *rules),
        **more,
    )


_GATEWAY = {"reasoning_control": "object", "reasoning_field": "reasoning"}
_LOCAL_RESPONSES = Route("openai-responses", dialect={"extra_sampling": True})
_TEMPLATE = {"reasoning_control": "chat_template_kwargs"}

_OUTPUT_OR_TOOLS = Rule(refuses=("output-with-tools",))

# OpenRouter refuses to turn reasoning off for these, though some of their makers allow it.
_MUST_REASON = (
    r"claude-(opus-5[.-][5-9]|sonnet-5[.-][5-9]|\w+-latest)|gemini-(3\.[5-9]-flash|4-argon|flash-latest)"
    r"|gpt-(5\.2-codex|6\.1-terra-pro|\w+-latest)|grok-(build|latest)|glm-(\w+-)?latest|-thinking"
    r"|kimi-k2\.7-code|minimax-m(2\.[57]|3\.1-flash)|mistral-large-4|qwen3\.8-(max|2\.4t)|muse-|lfm-2\.5-2"
    r"|sonar-(deep|pro-search|reasoning)|^(aion-labs|recursive|reflection|sakana|stepfun)/|reka-flash-3"
)
_OPENROUTER_RULES = (
    Rule(r"^(anthropic|qwen)/", wire="openai-chat", dialect={"cache": "cache_control"}),
    Rule(r"^openai/(?!gpt-oss)", wire="openai-chat", dialect={"system_role": True, "json_schema": "strict"}),
    Rule(_MUST_REASON, lacks_levels=("off",)),
    Rule(r"qwen3\.8-flash", refuses=("forced-call-with-reasoning",)),
)

_GATEWAYS = (
    _hosted(
        "openrouter",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        price_id="openrouter",
        dialect={**_GATEWAY, "files": "file-or-url"},
        routes=(Route("anthropic", key_header="authorization"),),
        rules=_OPENROUTER_RULES,
    ),
    _hosted(
        "vercel",
        "https://ai-gateway.vercel.sh/v1",
        "AI_GATEWAY_API_KEY",
        "VERCEL_OIDC_TOKEN",
        dialect=_GATEWAY,
    ),
    _hosted("huggingface", "https://router.huggingface.co/v1", "HF_TOKEN", rules=(_OUTPUT_OR_TOOLS,)),
    _hosted("github", "https://models.github.ai/inference", "GITHUB_TOKEN"),
    _hosted("opencode", "https://opencode.ai/zen/v1", "OPENCODE_API_KEY"),
    _hosted("poe", "https://api.poe.com/v1", "POE_API_KEY"),
    _hosted("requesty", "https://router.requesty.ai/v1", "REQUESTY_API_KEY"),
)

_INFERENCE = (
    _hosted(
        "groq",
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        base_url_env=("GROQ_BASE_URL",),
        path="/openai/v1",
        price_id="groq",
        dialect={"reasoning_field": "reasoning"},
        rules=(
            _OUTPUT_OR_TOOLS,
            Rule(reasoning_levels=(), refuses=("top_k", "logprobs", "file"), max_stops=4),
            Rule(r"gpt-oss", reasoning_levels=LOW_TO_HIGH),
            Rule(r"qwen3", reasoning_levels=("off", "high")),
            Rule(r"qwen3", wire="openai-chat", dialect={"reasoning_control": "effort-default"}),
            Rule(
                r"qwen3\.[89]",
                wire="openai-chat",
                reasoning_levels=OFF_TO_HIGH,
                dialect={"reasoning_control": "effort"},
            ),
        ),
    ),
    _hosted(
        "cerebras",
        "https://api.cerebras.ai/v1",
        "CEREBRAS_API_KEY",
        base_url_env=("CEREBRAS_BASE_URL",),
        path="/v1",
        price_id="cerebras",
        dialect={"reasoning_field": "reasoning"},
        rules=(_OUTPUT_OR_TOOLS, Rule(refuses=("top_k",), max_stops=4), Rule(r"llama", reasoning_levels=())),
    ),
    _hosted(
        "together",
        "https://api.together.xyz/v1",
        "TOGETHER_API_KEY",
        price_id="together",
        dialect={"reasoning_control": "enabled", "reasoning_field": "reasoning"},
        rules=(Rule(r"gpt-oss", wire="openai-chat", dialect={"reasoning_control": "effort"}),),
    ),
    _hosted("fireworks", "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", price_id="fireworks"),
    _hosted("baseten", "https://inference.baseten.co/v1", "BASETEN_API_KEY", price_id="baseten"),
    _hosted("chutes", "https://llm.chutes.ai/v1", "CHUTES_API_KEY"),
    _hosted("crusoe", "https://api.inference.crusoecloud.com/v1", "CRUSOE_API_KEY"),
    _hosted("deepinfra", "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    _hosted("featherless", "https://api.featherless.ai/v1", "FEATHERLESS_AI_API_KEY"),
    _hosted("friendli", "https://api.friendli.ai/serverless/v1", "FRIENDLI_TOKEN"),
    _hosted("inception", "https://api.inceptionlabs.ai/v1", "INCEPTION_API_KEY"),
    _hosted(
        "meta",
        "https://api.meta.ai/v1",
        "META_API_KEY",
        price_id="meta",
        rules=(Rule(refuses=("forced-call", "none-choice")),),
    ),
    _hosted("modelscope", "https://api-inference.modelscope.cn/v1", "MODELSCOPE_API_KEY"),
    _hosted("nebius", "https://api.tokenfactory.nebius.com/v1", "NEBIUS_API_KEY"),
    _hosted("novita", "https://api.novita.ai/v3/openai", "NOVITA_API_KEY", price_id="novita"),
    _hosted("nscale", "https://inference.api.nscale.com/v1", "NSCALE_API_KEY"),
    _hosted("nvidia", "https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
    _hosted(
        "ovhcloud",
        "https://oai.endpoints.kepler.ai.cloud.ovh.net/v1",
        "OVHCLOUD_API_KEY",
        price_id="ovhcloud",
    ),
    _hosted("sambanova", "https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    _hosted("scaleway", "https://api.scaleway.ai/v1", "SCW_SECRET_KEY", "SCALEWAY_API_KEY"),
    _hosted("siliconflow", "https://api.siliconflow.com/v1", "SILICONFLOW_API_KEY"),
    _hosted("venice", "https://api.venice.ai/api/v1", "VENICE_API_KEY"),
    _hosted("volcengine", "https://ark.cn-beijing.volces.com/api/v3", "ARK_API_KEY"),
    _hosted("wandb", "https://api.inference.wandb.ai/v1", "WANDB_API_KEY"),
)

_LOCAL = (
    Provider(
        name="ollama",
        wire="ollama",
        base_url="http://127.0.0.1:11434",
        base_url_env=("OLLAMA_HOST",),
        host_aliases={"0.0.0.0": "127.0.0.1"},  # the same variable tells the server where to listen
        key_env=("OLLAMA_API_KEY",),
        key_required=False,
        routes=(
            Route("openai-chat", "/v1", dialect={"reasoning_field": "reasoning"}),
            Route("openai-responses", "/v1"),
            Route("anthropic", "/v1", "authorization"),
        ),
        rules=(_OUTPUT_OR_TOOLS,),
    ),
    _local(
        "llamacpp",
        8080,
        "LLAMACPP",
        # On this wire it gives no log probabilities, and answers `top_logprobs` with HTTP 400.
        Rule(wire="openai-responses", refuses=("logprobs",)),
        dialect={**_TEMPLATE, "named_tool_choice": False},
    ),
    _local("vllm", 8000, "VLLM", dialect={**_TEMPLATE, "reasoning_field": "reasoning"}),
    _local("sglang", 30000, "SGLANG", dialect=_TEMPLATE),
    _local("lmstudio", 1234, "LMSTUDIO", dialect={"named_tool_choice": False}),
)

HOSTS = (*_GATEWAYS, *_INFERENCE, *_LOCAL)
