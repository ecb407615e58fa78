"""Many prompts to one model, a bounded number at a time."""

from collections.abc import AsyncIterable, Iterable, Mapping
from functools import partial
from typing import Unpack

from rxllm.catalog.options import ChatOptions
from rxllm.operators.budget import Budget
from rxllm.operators.misuse import require_count, require_sync
from rxllm.pipelines.agent.recipe import EachStep, checked_each_step
from rxllm.pipelines.batch_run import BatchRun, Job, ProgressOption, Prompts
from rxllm.protocol.errors import MisuseError
from rxllm.render.batch_results import BatchResults as BatchResults
from rxllm.requesting.model_function import ModelLike
from rxllm.runtime.stream import Stream
from rxllm.sources.chat import chat
from rxllm.tools import as_tools
from rxllm.tools.output import output_schema


def batch(
    model: ModelLike,
    prompts: Prompts,
    *,
    concurrency: int = 8,
    budget: Budget | None = None,
    each_step: EachStep = (),
    progress: ProgressOption = None,
    **options: Unpack[ChatOptions],
) -> Stream[BatchResults]:
    """Answers many prompts, and gives a list of their `StepEnd`s in order. `await` it or `.run()` it.

    A prompt that fails gives a failed `StepEnd`, and the rest go on. After Ctrl-C or a cancellation, the
    exception has the results so far in `partial`.

    Args:
        model: "provider/id", a `Model`, or a function, as for `sources.chat`.
        prompts: An iterable or async iterable of inputs. One is taken only when there is room to send it.
        concurrency: The most prompts in flight.
        budget: A `Budget` that all the prompts share.
        each_step: Operators for each prompt's request, such as `ops.retry()`.
        progress: `True` or `False` for a bar, or a function that gets a `Progress` after each result.
            By default a terminal or a notebook shows the bar.
        **options: The rest are the options of `sources.chat`, and apply to every prompt. With `output=`, an
            answer that does not fit is `failed`. With `cache=`, running again sends only the prompts that
            have no answer yet.

    Example:
        ```python
        from rxllm import pipelines, sources

        model = sources.fake(lambda sent: sent[-1].text.upper())
        results = await pipelines.batch(model, ["one", "two"])
        assert [end.message.text for end in results] == ["ONE", "TWO"]
        ```
    """
    # A string, a dict and a DataFrame can each be iterated, but not over prompts.
    misleading = isinstance(prompts, str | bytes | Mapping) or hasattr(prompts, "columns")
    if misleading or not isinstance(prompts, Iterable | AsyncIterable):
        raise MisuseError(f"batch takes a list or an iterator of prompts, not a {type(prompts).__name__}.")
    require_count("concurrency", concurrency, least=1)
    require_sync(progress=progress)
    if not isinstance(budget, Budget | None):
        raise MisuseError(f"budget is a Budget(dollars=...) or a Budget(tokens=...), not {budget!r}.")
    operators = checked_each_step(each_step)
    options["tools"] = as_tools(options.get("tools") or ())
    # A mistake that all prompts share raises here, once. Nothing is sent.
    chat(model, (), **options).pipe(*operators)
    if options.get("output") is not None:
        output_schema(options["output"])
    return Stream(partial(BatchRun, Job(model, prompts, concurrency, budget, operators, progress, options)))
