"""From a caller's options to the HTTP request for one model.

One set of options must work on any model, so what a model would refuse is fitted to it or left out.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from rxllm.catalog.fit_tools import declared_tools, fitted_tools, without_forcing
from rxllm.catalog.fit_window import LoadPrices, output_limit, reasoning_within, results_within_window
from rxllm.catalog.model import Model
from rxllm.catalog.models import Endpoint, lower_case, merged
from rxllm.catalog.options import ChatOptions
from rxllm.catalog.urls import joined
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import CacheMarker
from rxllm.protocol.reasoning import ReasoningLevel, nearest_level
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import Method, Post
from rxllm.wires import Request, get_wire
from rxllm.wires.memo import HistoryMemo
from rxllm.wires.portable_schema import is_plain_object, portable_schema
from rxllm.wires.request import OutputSchema
from rxllm.wires.system_prompt import asking_for_json

_HEADERS = {"content-type": "application/json", "user-agent": "rxllm"}
_LINE_BREAK = re.compile(r"[\r\n\0]")
_SAMPLING = ("temperature", "top_p", "top_k")
_MOST_ALTERNATIVES = 20  # OpenAI, Gemini and Ollama agree on this
_LISTS_THAT_ADD_UP = ("tools", "anthropic_beta")


async def prepare(
    endpoint: Endpoint,
    transcript: Transcript,
    options: ChatOptions,
    load_prices: LoadPrices = None,
    memo: HistoryMemo | None = None,
    encode: Callable[[dict[str, Any]], bytes] = dumps,
) -> Post:
    """The HTTP request, still without its credential.

    Args:
        endpoint: The model to ask.
        transcript: The conversation.
        options: The caller's options.
        load_prices: Awaited before the price list is read, which otherwise loads on this thread.
        memo: Kept from one step of a loop to the next, so that old messages are not encoded again.
        encode: Turns the body into JSON.
    """
    model = endpoint.model
    patch = merged(model.provider_options, options.get("provider_options") or {})
    if patch:
        _check_one_choice(patch)
    declared = declared_tools(transcript, options)
    transcript = await results_within_window(transcript, endpoint, load_prices)
    request = Request(
        model=model.id,
        provider=model.provider,
        transcript=transcript,
        has_provider_tools=bool(patch.get("tools")),
        output=_output(options.get("output")),
        context_window=model.context_window,
        prompt_cache=_prompt_cache(options.get("prompt_cache")),
        background=bool(options.get("background")),
        refuses_media=tuple(kind for kind in ("image", "file") if kind in (model.refuses or ())),
        dialect=model.dialect,
        memo=memo,
        **fitted_tools(endpoint, declared, options.get("tool_choice")),
    )
    level = _reasoning_level(options.get("reasoning"), request, model)
    limit = await output_limit(options.get("max_tokens"), level, request, endpoint, load_prices)
    level, budget = reasoning_within(limit, level, endpoint)
    request = replace(
        _with_instructions(request, model),
        max_tokens=limit,
        reasoning=level,
        reasoning_budget=budget,
        refuses_prefill=_refuses_prefill(model, level, request),
        **_sampling(options, endpoint, level),
    )
    encoded = get_wire(endpoint.wire).encode(request)
    headers = _headers(encoded.headers, lower_case(model.headers, options.get("headers") or {}))
    try:
        body = encode(_patched(encoded.body, patch))
    except TypeError as error:
        raise MisuseError(f"The request cannot be written as JSON: {error}") from None
    return Post(joined(endpoint.base_url, encoded.path), headers, body, endpoint.wire)


def bodiless_request(endpoint: Endpoint, options: ChatOptions, method: Method, path: str) -> Post:
    """A request about an earlier response, still without its credential."""
    headers = _headers({}, lower_case(endpoint.model.headers, options.get("headers") or {}))
    return Post(joined(endpoint.base_url, path), headers, b"", endpoint.wire, method)


def _check_one_choice(patch: Mapping[str, Any]) -> None:
    for fields in (patch, patch.get("generationConfig"), patch.get("generation_config")):
        for name in ("n", "candidateCount", "candidate_count"):
            if isinstance(fields, Mapping) and fields.get(name) not in (None, 1):
                raise MisuseError(
                    f"provider_options asks for {name}={fields[name]!r} answers. Each would be billed, but "
                    "only the first is read. Make one request for each."
                )


def _output(output: Any) -> OutputSchema | None:
    if output is None:
        return None
    from rxllm.tools.output import output_schema

    name, schema = output_schema(output)
    try:
        return OutputSchema(name, portable_schema(schema))
    except (TypeError, AttributeError) as error:
        raise MisuseError(f"output= is not a JSON Schema: {error}") from None


def _reasoning_level(wanted: ReasoningLevel | None, request: Request, model: Model) -> ReasoningLevel | None:
    """The nearest level that the model has. Where it cannot both reason and use the tools, the tools win."""
    levels, refuses = model.reasoning_levels or (), model.refuses or ()
    level = nearest_level(wanted, levels) if wanted else None
    if request.tools and "tools-with-reasoning" in refuses:
        if "off" not in levels:
            raise MisuseError(
                f"{model.name} always reasons, and takes no tools while it does on this wire. "
                'Give the Model wire="openai-responses".'
            )
        return "off"
    if request.forces_a_call and "forced-call-with-reasoning" in refuses:
        return "off"
    if request.tools and "tools-with-effort" in refuses and level != "off":
        return None
    return level


def _with_instructions(request: Request, model: Model) -> Request:
    """Asks in the system prompt for a tool call or a schema that the API cannot enforce."""
    refuses, asked = model.refuses or (), {}
    if request.forces_a_call and "forced-call" in refuses:
        request, asked["rxllm.tool_choice"] = without_forcing(request)
    if output := request.output:
        clashes_with_tools = request.tools and "output-with-tools" in refuses
        if clashes_with_tools or ("non-object-output" in refuses and not is_plain_object(output.schema)):
            request, asked["rxllm.output"] = replace(request, output=None), asking_for_json(output)
    if not asked:
        return request
    return replace(request, transcript=request.transcript + Message.system(sections=asked))


def _refuses_prefill(model: Model, level: ReasoningLevel | None, request: Request) -> bool:
    if not model.prefill:
        return model.prefill is False
    # Claude continues an answer only if it need not think first, nor fit a schema.
    return level not in (None, "off") or request.output is not None


def _takes_sampling(model: Model, level: ReasoningLevel | None) -> bool:
    if model.sampling == "unless-reasoning":
        return level in (None, "off")
    if model.sampling == "if-reasoning-off":
        return level == "off"
    return model.sampling != "never"


def _sampling(options: ChatOptions, endpoint: Endpoint, level: ReasoningLevel | None) -> dict[str, Any]:
    model, rules = endpoint.model, endpoint.rules
    refused = set[str](model.refuses or ())
    if not _takes_sampling(model, level):
        refused.update((*_SAMPLING, "logprobs"))
    given: dict[str, Any] = {name: options.get(name) for name in (*_SAMPLING, "seed")}
    if "top_p-with-temperature" in refused and given["temperature"] is not None:
        refused.add("top_p")
    if rules.max_temperature and given["temperature"]:
        given["temperature"] = min(given["temperature"], rules.max_temperature)
    if options.get("stop"):
        given["stop"] = _stops_to_send(options, endpoint)
    given["logprobs"] = _alternatives(options.get("logprobs"))
    return {name: value for name, value in given.items() if name not in refused}


def stops_to_enforce(options: ChatOptions, endpoint: Endpoint) -> list[str]:
    """The stop strings that the server may not act on, so that the answer has to be cut here."""
    # Of the servers of the Responses API, only a few local ones read `stop`.
    honoured = () if endpoint.wire == "openai-responses" else _stops_to_send(options, endpoint)
    return [each for each in _stops(options) if each not in honoured]


def _stops_to_send(options: ChatOptions, endpoint: Endpoint) -> tuple[str, ...]:
    refused = endpoint.model.refuses or ()
    taken = [each for each in _stops(options) if each.strip() or "blank-stop" not in refused]
    return () if "stop" in refused else tuple(taken[: endpoint.rules.max_stops])


def _stops(options: ChatOptions) -> list[str]:
    stop = options.get("stop") or ()
    return list(filter(None, dict.fromkeys([stop] if isinstance(stop, str) else stop)))


def _alternatives(logprobs: bool | int | None) -> int | None:
    if logprobs is None or isinstance(logprobs, bool):
        return 0 if logprobs else None
    if type(logprobs) is not int or not 0 <= logprobs <= _MOST_ALTERNATIVES:
        raise MisuseError(f"logprobs is True, or up to {_MOST_ALTERNATIVES} alternatives, not {logprobs!r}.")
    return logprobs


def _prompt_cache(wanted: object) -> CacheMarker | None:
    if wanted not in (None, False, True, "short", "long"):
        raise MisuseError(f'prompt_cache is True, False, "short" or "long", not {wanted!r}.')
    return "long" if wanted == "long" else "short" if wanted else None


def _headers(from_wire: Mapping[str, str], given: dict[str, str]) -> dict[str, str]:
    for name, value in given.items():
        if not isinstance(value, str):
            raise MisuseError(f"The header {name!r} is a {type(value).__name__}, not a string.")
        if _LINE_BREAK.search(name + value):
            raise MisuseError(f"The header {name!r} holds a line break.")
    headers = lower_case(_HEADERS, from_wire, given)
    if "anthropic-beta" in from_wire and "anthropic-beta" in given:  # it is a list, so both are kept
        headers["anthropic-beta"] += f",{from_wire['anthropic-beta']}"
    return headers


def _patched(body: Any, patch: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON merge patch, in which None removes a field, except that lists of tools and betas add to ours."""
    result = dict(body) if isinstance(body, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, Mapping):
            result[name] = _patched(result.get(name), value)
        elif name in _LISTS_THAT_ADD_UP and isinstance(value, list | tuple):
            result[name] = [*result.get(name, ()), *value]
        else:
            result[name] = value
    return result
