from functools import partial
from typing import Any, Unpack

from rxllm.catalog.fitting import stops_to_enforce
from rxllm.catalog.model import Model
from rxllm.catalog.models import default_models
from rxllm.catalog.options import ChatOptions, check_paths, unknown_option
from rxllm.operators.retry import retry_before_output
from rxllm.protocol.errors import MisuseError, unknown_name
from rxllm.protocol.events import Event
from rxllm.protocol.limits import Limits, Timeouts
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Text
from rxllm.protocol.reasoning import LEVELS
from rxllm.protocol.transcript import Input, Transcript, normalize
from rxllm.requesting.attempt import ChatRequest
from rxllm.requesting.background import runs_in_background
from rxllm.requesting.model_function import ModelFunction, ModelLike, answer_of
from rxllm.requesting.timed import timed_attempt, within
from rxllm.runtime.flow import Flow, RequestOptions
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Deferred, Stream, as_stream
from rxllm.tools import as_tools
from rxllm.wires import get_wire

# Not the connection, the headers or the provider's own fields: those could send a key somewhere else.
CHAT_SPEC_OPTIONS = (
    *("system", "tools", "tool_choice", "output", "output_retries", "reasoning", "prompt_cache"),
    *("max_tokens", "temperature", "top_p", "top_k", "seed", "stop", "logprobs", "background"),
    *("max_retries", "timeouts", "limits", "include_raw", "record", "cache"),
)


@in_specs("source", "model", "input", *CHAT_SPEC_OPTIONS)
def chat(model: ModelLike, input: Input, **options: Unpack[ChatOptions]) -> Stream[Event]:
    """The events of a model's answer.

    Each subscription makes one request, plus retries before any output. A failure is a failed `step.end`,
    not an exception. The options work on any model: one that it would refuse is adjusted or left out.

    Args:
        model: "provider/id", a `Model`, or a function from a transcript to a stream of events.
        input: A string, or messages.
        system: The system prompt. It goes first, and replaces the `system=` of an earlier call.
        tools: Functions, `Tool`s, `ToolSpec`s or an API's own dicts, which the model may call.
        tool_choice: "auto", "none", "required", or the name of one of the tools.
        output: A type or a JSON Schema that the answer must fit. `sinks.output` gives the value.
        output_retries: How often to ask again, with the reason, when the answer does not fit. By default, 0.
        max_tokens: The most tokens to generate, reasoning included. It is lowered to what the model allows.
        temperature: How random the answer is. 0 is the least.
        top_p: Samples only from the likeliest tokens whose probabilities add up to this.
        top_k: Samples only from this many of the likeliest tokens.
        seed: Asks the server to sample the same way each time.
        stop: A string, or several, at which the server ends the answer.
        logprobs: `True` asks for each token's log probability. A number up to 20 adds that many alternatives.
        reasoning: "off", "minimal", "low", "medium", "high", "xhigh" or "max". A level that the model lacks
            becomes the nearest that it has.
        prompt_cache: `True` or "short" has the provider cache the prompt for minutes, and "long" for an hour
            or more.
        background: `True` has the provider go on with the answer if the connection drops, and follows it
            again. A function does the same, and is given the response's id. Only the Responses API has this.
        headers: Extra HTTP headers.
        provider_options: Anything else for the request's body. It is merged in, and `None` removes a field.
        models: The `Models` in which the name is looked up. By default, `default_models`.
        client: Your own `httpx.AsyncClient`, in place of the built-in HTTP client.
        max_retries: How often to retry after a transient error, before any output. By default, 2.
        timeouts: `Timeouts`, for how long the request may take.
        limits: `Limits`, for how large the response may be.
        include_raw: Whether to also emit each of the provider's own events, as `raw`.
        record: A file to record the exchange in, for `sources.replay` and `sources.recorded`.
        cache: A folder of saved answers. A request that is found there is not sent.

    Example:
        ```python
        from rxllm import sinks, sources

        message = await sources.chat(sources.fake("Hi!"), "Hello.").pipe(sinks.final_message())
        assert message.text == "Hi!"
        ```
    """
    check_options(options)
    if tools := options.get("tools"):
        options["tools"] = as_tools(tools)
    if not callable(model):
        model = checked_model(model, options)
    return Deferred(partial(_answer, model, with_system(input, options.get("system")), options))


def _answer(model: Model | ModelFunction, transcript: Transcript, options: Any, flow: Flow) -> Stream[Event]:
    if flow.downstream.replacement:  # as when `continue_on_length` asks for the rest of an answer
        transcript, asked = flow.downstream.replacement
        options = options | {name: asked.get(name) for name in ("tools", "tool_choice", "output")}
    output = options.get("output")
    flow.downstream.notify(RequestOptions(options.get("tools") or (), output, options.get("tool_choice")))
    # A continuation is only a piece of an answer, so it cannot be checked by itself.
    is_checked = output is not None and flow.downstream.repeated_by != "continue_on_length"
    if not (is_checked and (retries := options.get("output_retries"))):
        return _attempts(model, options, flow, transcript, will_ask_again=False)
    from rxllm.operators.output_retries import retrying_output

    return retrying_output(partial(_attempts, model, options, flow), transcript, output, retries)


def _attempts(
    model: Model | ModelFunction, options: Any, flow: Flow, transcript: Transcript, will_ask_again: bool
) -> Stream[Event]:
    if callable(model):
        answer = answer_of(model, transcript, options)
        return within(options["timeouts"])(answer) if options.get("timeouts") else answer
    request = ChatRequest(options.get("models") or default_models, model, transcript, options, will_ask_again)
    attempt = timed_attempt(request)
    for meter in flow.downstream.meters:
        attempt = as_stream(meter(attempt, flow))
    # Under `ops.retry` there are no retries here, since the two would multiply.
    max_retries = 0 if flow.downstream.retried else options.get("max_retries", 2)
    answer = retry_before_output(attempt, max_retries) if max_retries else attempt
    if options.get("stop") and (stops := stops_to_enforce(options, request.models.resolve(model))):
        from rxllm.operators.stop_at import stop_at

        return stop_at(stops)(answer)
    return answer


def with_system(input: Input, system: str | None) -> Transcript:
    """Puts `system` first, in place of the one that a transcript from an earlier call begins with."""
    transcript = normalize(input)
    if not system:
        return transcript
    messages, first = transcript.messages, Message("system", (Text(system),), from_option=True)
    replaces = messages and (messages[0].from_option or messages[0] == Message.system(system))
    return Transcript((first, *(messages[1:] if replaces else messages)))


def checked_model(model: str | Model, options: ChatOptions) -> Model:
    """The model to ask. Raises `MisuseError` if it is unknown, or cannot run in the background as asked."""
    models = options.get("models") or default_models
    found = models.find(model)
    if found.wire:
        get_wire(found.wire)
    if options.get("background"):
        runs_in_background(models.resolve(found))
    return found


def check_options(options: ChatOptions) -> None:
    """Raises `MisuseError` for an option that does not exist, or whose value cannot work."""
    if not options:
        return
    if unknown := options.keys() - ChatOptions.__annotations__.keys():
        raise unknown_option(min(unknown), ChatOptions.__annotations__)
    for name, kind in (("timeouts", Timeouts), ("limits", Limits)):
        if not isinstance(options.get(name), kind | None):
            raise MisuseError(f"`{name}` takes {kind.__name__}(...), not {options.get(name)!r}.")
    if options.get("reasoning") not in (None, *LEVELS):
        raise unknown_name("reasoning level", options["reasoning"], LEVELS)
    retries = options.get("output_retries", 0)
    if type(retries) is not int or retries < 0:
        raise MisuseError(f"output_retries is a whole number from 0 up, not {retries!r}.")
    background = options.get("background")
    if not (background is None or isinstance(background, bool) or callable(background)):
        raise MisuseError(f"background= is True, or a function that takes the id, not {background!r}.")
    check_paths(options)
    client = options.get("client")
    if client is not None and not hasattr(client, "aclose"):
        raise MisuseError(
            f"`client` is an httpx.AsyncClient, also for blocking calls, not a {type(client).__name__}."
        )
