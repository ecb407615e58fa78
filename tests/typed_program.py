"""A program for tests/test_typing.py to check, and never to run.

Each `type: ignore` marks a mistake that both checkers must reject: they report an ignore that is not needed.
"""

from dataclasses import dataclass
from typing import assert_type

from reactivex import operators as rx

from rxllm import (
    Event,
    LoopEnd,
    Message,
    Provider,
    Rates,
    Rule,
    StepEnd,
    Stream,
    Timeouts,
    Tool,
    Transcript,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops

MODEL = "openai/gpt-5"


@dataclass
class Port:
    name: str


@tool
def bare(port: str) -> int:
    return 1


@tool(timeout=3)
def with_options(port: str) -> str:
    return port


class Harbour:
    @tool
    def depth(self, berth: int) -> float:
        return 1.0


async def chains_infer_their_types() -> None:
    answer = sources.chat(MODEL, "Hi", system="Be brief.", reasoning="low", tools=[bare, len])
    assert_type(answer.pipe(ops.retry(), ops.timeout(total=3)), Stream[Event])
    assert_type(answer.pipe(ops.text()), Stream[str])
    assert_type(await answer.pipe(rx.take(3), sinks.result()), StepEnd)
    assert_type(await answer.pipe(sinks.output(Port)), Port)
    assert_type(answer.pipe(sinks.final_message()).run(), Message)
    assert_type(await pipelines.loop(MODEL, "Hi"), LoopEnd)
    assert_type(pipelines.loop(MODEL, "Hi").run(), LoopEnd)
    assert_type(await pipelines.loop(MODEL, "Hi").pipe(sinks.transcript()), Transcript)


def tools_keep_their_signatures() -> list[Tool]:
    assert_type(bare("Orla"), int)
    assert_type(with_options(port="Orla"), str)
    assert_type(Harbour().depth(3), float)
    bare(1)  # type: ignore[arg-type]
    with_options()  # type: ignore[call-arg]
    Harbour().depth("3")  # type: ignore[arg-type]
    return [bare, with_options, Harbour().depth]


def options_are_checked() -> None:
    Rates(input=3, output=15)
    Provider(name="acme", wire="openai-chat", key_env="ACME_KEY", rules=[Rule("^small", max_stops=1)])
    Transcript(["Hi", {"role": "assistant", "content": "Hello."}])
    Rates(input=3, ouput=15)  # type: ignore[call-arg]
    Timeouts(totl=3)  # type: ignore[call-arg]
    tool(timeout="3")  # type: ignore[call-overload]
    tool(timout=3)  # type: ignore[call-overload]
    sources.chat(MODEL, "Hi", max_token=5)  # type: ignore[call-arg]
    sources.chat(MODEL, "Hi", reasoning="hard")  # type: ignore[arg-type]
    pipelines.complete(MODEL, "Hi", temperature="0")  # type: ignore[arg-type]
    pipelines.loop(MODEL, "Hi", befor_tool=print)  # type: ignore[call-arg]
    pipelines.batch(MODEL, ["Hi"], sytem="Be brief.")  # type: ignore[call-arg]
    ops.run_tools([bare], befor_tool=print)  # type: ignore[call-arg]


def the_changes_of_a_step_are_checked() -> None:
    pipelines.loop(MODEL, "Hi", prepare_step=lambda state: {"model": MODEL, "messages": state.messages[1:]})
    pipelines.loop(MODEL, "Hi", prepare_step=lambda state: {"max_tokens": 5} if state.steps else None)
    pipelines.loop(MODEL, "Hi", prepare_step=lambda state: {"modle": MODEL})  # type: ignore
    pipelines.loop(MODEL, "Hi", prepare_step=lambda state: {"max_tokens": "5"})  # type: ignore
