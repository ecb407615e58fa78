from collections.abc import Callable

from rxllm.runtime.flow import Downstream, Notice, RequestOptions


def reporting_options(downstream: Downstream, on_options: Callable[[RequestOptions], None]) -> Downstream:
    """The same note to a source, which also calls `on_options` with the tools and output of each request."""

    def notify(notice: Notice) -> None:
        if type(notice) is RequestOptions:
            on_options(notice)
        downstream.notify(notice)

    return downstream._replace(notify=notify)
