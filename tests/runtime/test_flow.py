import asyncio

from rxllm import Stage, operator, pipelines, sources
from rxllm.runtime.flow import Downstream, Flow, Stop


def test_a_hold_reaches_branches_but_neither_siblings_nor_the_consumer():
    root = Flow.of()
    left, right = root.branch(), root.branch()
    early = left.branch()
    left.hold("reader")
    late = left.branch()
    assert [bool(each.holds) for each in (root, left, right, early, late)] == [False, True, False, True, True]
    assert not root.is_paused
    right.hold("other")
    assert root.is_paused
    left.release("reader")
    assert not (early.holds or late.holds or root.is_paused)


async def test_a_source_waits_for_every_holder():
    root = Flow.of(loop=asyncio.get_running_loop())
    source, woken = root.branch(), []
    root.hold("a")
    source.hold("b")
    source.when_ready(lambda: woken.append(1))
    root.release("a")
    await asyncio.sleep(0)
    assert not woken
    source.release("b")
    await source.ready()
    await asyncio.sleep(0)
    assert woken == [1]


def test_a_detached_branch_is_not_left_waiting():
    root, woken = Flow.of(), []
    source = root.branch()
    root.hold("a")
    source.when_ready(lambda: woken.append(1))
    source.detach()
    assert (woken, root.branches) == ([1], set())


def test_a_stop_goes_upstream_only_and_can_only_get_firmer():
    root, calls = Flow.of(), []
    stopped, sibling = root.branch(), root.branch()
    source = stopped.branch()
    source.stop_handlers.append(lambda: calls.append(source.stop))
    gentle, firm = Stop("budget", gentle=True), Stop("timeout")
    for stop in (gentle, gentle, firm, Stop("other"), gentle):
        stopped.request_stop(stop)
    assert (calls, stopped.branch().interrupt) == ([gentle, firm], firm)
    assert (root.stop, sibling.stop) == (None, None)


def test_what_downstream_says_is_inherited_until_it_is_replaced():
    retried = Flow.of().branch(Downstream(retried=True))
    assert retried.branch().downstream.retried
    assert retried.branch(Downstream()).branch().downstream == Downstream()


async def test_a_gate_sees_each_request_before_it_is_sent_and_may_refuse_it():
    ends = []

    async def gate(start, flow):
        if ends:
            flow.request_stop(Stop("refused"))
        return ends.append

    class Gated(Stage):
        def start(self):
            self.connect(self.branch(self.flow.downstream._replace(gates=(gate,))))

    agent = pipelines.loop(sources.fake(sources.fake_call("missing")), "Go.")
    assert (await agent.pipe(operator(Gated))).reason == "refused"
    assert [(end.status, end.sent) for end in ends] == [("completed", True), ("cancelled", False)]
