import asyncio
from collections.abc import Iterable
from functools import partial
from inspect import signature
from typing import Any, Unpack

from reactivex import Observable

from rxllm.catalog.options import ChatOptions, unknown_option
from rxllm.operators.tool_running.operator import TOOL_SPEC_OPTIONS, ToolOptions
from rxllm.operators.tool_running.state import ToolSettings
from rxllm.pipelines.agent.compaction import Compaction
from rxllm.pipelines.agent.conditions import Condition, any_of
from rxllm.pipelines.agent.inbox import InboxSource
from rxllm.pipelines.agent.recipe import EachStep, PrepareStep, Recipe, checked_each_step
from rxllm.pipelines.agent.resuming import Decisions, check_decisions
from rxllm.pipelines.agent.run import LoopRun
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.transcript import Input
from rxllm.requesting.model_function import ModelLike
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import LoopStream
from rxllm.sources.chat import CHAT_SPEC_OPTIONS, chat, with_system
from rxllm.stores.session import Session
from rxllm.tools.tool import as_tools


class LoopOptions(ChatOptions, ToolOptions, total=False):
    """The options that `loop` passes on to `sources.chat` and to `ops.run_tools`."""


@in_specs(
    "source", "model", "input", "stop_when", "each_step", "compact", *CHAT_SPEC_OPTIONS, *TOOL_SPEC_OPTIONS
)
def loop(
    model: ModelLike,
    input: Input = (),
    *,
    stop_when: Condition | Iterable[Condition] = (),
    each_step: EachStep = (),
    prepare_step: PrepareStep | None = None,
    compact: bool | Compaction = False,
    session: Session | None = None,
    decisions: Decisions | None = None,
    inbox: InboxSource | None = None,
    **options: Unpack[LoopOptions],
) -> LoopStream:
    """Asks the model, runs its tools, and asks again, as one stream that ends with `loop.end`.

    Await it for the `LoopEnd`, or pipe it like any other stream. A failed request or a limit ends the loop
    with a `reason`, and raises nothing.

    Args:
        model: "provider/id", a `Model`, or a function, as for `sources.chat`.
        input: A string or messages. With a `session`, only what is new, which may be nothing.
        stop_when: A condition or a list of them, checked between steps: `step_limit`, `tool_called`,
            `cost_limit`, or a function of the `LoopState`. With no `step_limit`, the limit is 10 steps.
        each_step: Operators for each request, such as `ops.retry()`. Tools and the history get their output.
        prepare_step: Called with the `LoopState` before each step. It may return changes for that step:
            `model`, `messages`, or any option of `sources.chat`.
        compact: `True` or a `Compaction`, to shorten a conversation that fills the model's window.
        session: Where the conversation is read from, and where each step and result is saved.
        decisions: For calls that wait, by id: `True`, `False`, `Deny`, `Answer` or `Rewrite`.
        inbox: An `asyncio.Queue` or an observable of inputs. Each is sent after the running step's results.
        **options: The rest are the options of `sources.chat`, such as `tools` and `system`, which apply to
            every request, and those of `ops.run_tools`, such as `before_tool` and `tool_timeout`.

    Example:
        ```python
        from rxllm import pipelines, sources

        def tide(port: str) -> str:
            return f"{port}: noon"

        model = sources.fake(sources.fake_call("tide", port="Orla"), "At noon.")
        end = await pipelines.loop(model, "When is high tide?", tools=[tide])
        assert (end.reason, end.transcript[-1].text) == ("stop", "At noon.")
        ```
    """
    given: dict[str, Any] = dict(options)
    if unknown := given.keys() - LoopOptions.__annotations__.keys():
        own = signature(loop).parameters.keys() - {"model", "input", "options"}
        raise unknown_option(min(unknown), [*LoopOptions.__annotations__, *sorted(own)])
    settings = ToolSettings(
        **{name: given.pop(name) for name in ToolOptions.__annotations__ if name in given}
    )
    transcript = with_system(input, given.pop("system", None))
    given["tools"] = as_tools(given.get("tools") or ())
    chat(model, transcript, **given)  # so that a mistake raises here, and not on subscription
    check_decisions(decisions := {} if decisions is None else decisions)
    if not isinstance(compact, bool | Compaction | None):
        raise MisuseError(f"`compact` takes True or pipelines.Compaction(...), not {compact!r}.")
    if not isinstance(session, Session | None):
        raise MisuseError(f"`session` takes Session(store, id), not {session!r}.")
    if not isinstance(inbox, Observable | asyncio.Queue | None):
        raise MisuseError(f"`inbox` takes an asyncio.Queue or an observable, not {inbox!r}.")
    if not transcript and session is None:
        raise MisuseError("A loop needs an input, or a session to go on from.")
    recipe = Recipe(
        model=model,
        input=transcript,
        options=given,
        settings=settings,
        stop_when=any_of(stop_when),
        each_step=checked_each_step(each_step),
        prepare_step=prepare_step,
        compaction=Compaction() if compact is True else compact or None,
        session=session,
        decisions=dict(decisions),
        inbox=inbox,
    )
    return LoopStream(partial(LoopRun, recipe))
