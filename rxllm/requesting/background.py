"""An attempt with `background=`, or one that picks a response up: when it is cancelled, and how it ends."""

import asyncio

from msgspec.structs import replace

from rxllm.catalog.fitting import bodiless_request
from rxllm.catalog.models import Endpoint
from rxllm.protocol.errors import ErrorInfo, MisuseError, was_never_sent
from rxllm.protocol.events import StepEnd
from rxllm.protocol.limits import DEFAULT_LIMITS, Timeouts
from rxllm.protocol.transport import Method, Post, PushingReply, is_offline
from rxllm.requesting.attempt import Attempt
from rxllm.requesting.step import Opening
from rxllm.runtime.flow import INTERRUPTED, Flow
from rxllm.transport.background import BackgroundReply
from rxllm.wires import get_wire

_NO_ANSWER = ("network", "timeout", "truncated-stream")
_GATEWAY_GOT_NO_ANSWER = (502, 504, 520, 524)  # the last two are Cloudflare's


def runs_in_background(endpoint: Endpoint) -> bool:
    """False for a script or a recording, which has no connection to lose.

    Raises:
        MisuseError: The model's API has no background responses.
    """
    if endpoint.model.transport and is_offline(endpoint.model.transport):
        return False
    if not get_wire(endpoint.wire).deferral:
        raise MisuseError(
            f"{endpoint.model.name} is on the {endpoint.wire} wire, which has no background responses. "
            'They need wire="openai-responses".'
        )
    return True


class BackgroundAttempt(Attempt):
    """Creates a background response, or follows the one that the request names."""

    # Such a response may wait in a queue and then think for a long time, and one that is polled is silent.
    default_timeouts = Timeouts(first_output=3600, silence=3600)

    _may_have_arrived = False  # the request that creates the response

    async def begin(self, flow: Flow) -> Opening:
        opening = await super().begin(flow)
        limits, on_id = self._options.get("limits") or DEFAULT_LIMITS, self._options.get("background")
        self._background = BackgroundReply(
            get_wire(opening.wire),
            self._ask,
            limits,
            self._request.response_id,
            on_id if callable(on_id) else None,
        )
        return opening

    async def send(self) -> PushingReply:
        if self._request.response_id is None:
            return await super().send()
        self._post, self._sent = bodiless_request(self._endpoint, self._options, "GET", ""), True
        return self._background

    def amend(self, end: StepEnd) -> StepEnd:
        """If a response exists, or may exist, it marks the step so that no retry creates a second one.

        The API has no idempotency key and no list of responses, so a response whose id was lost stays lost.
        """
        background = self._background
        if (response_id := background.cursor.response_id) is None:
            if end.error and self._may_have_arrived and _is_no_refusal(end.error):
                text = f"The background response may be running, but its id never came. {end.error.message}"
                end = replace(end, error=replace(end.error, message=text, retryable=False), deferred=True)
            return super().amend(end)
        error = end.error
        if error and background.failure:
            error = replace(error, status=background.failure.status or error.status)
        message = replace(end.message, response_id=response_id)
        error = error and replace(error, retryable=False)
        return super().amend(replace(end, message=message, error=error, deferred=True))

    async def close(self, outcome: StepEnd | None) -> None:
        """Cancels the response if need be. Being cancelled meanwhile does not stop that."""
        await asyncio.shield(self._flow.spawn(self._finish(outcome, self._must_cancel())))

    async def _finish(self, outcome: StepEnd | None, must_cancel: bool) -> None:
        if must_cancel:
            await self._background.cancel()
        await self._background.close(outcome)
        await super().close(outcome)

    def _must_cancel(self) -> bool:
        stop, background = self._flow.interrupt, self._background
        if background.cursor.has_ended or background.failure:
            return False
        only_gave_up_waiting = (
            not stop or stop is INTERRUPTED or (stop.error and stop.error.kind == "timeout")
        )
        # Without the id nobody could collect the answer, and it would be billed for nothing.
        return not (only_gave_up_waiting and background.is_id_shared)

    async def _open(self, post: Post) -> PushingReply:
        self._may_have_arrived = True
        try:
            await self._background.create(super()._open(post))
        except Exception as error:
            self._may_have_arrived = not was_never_sent(error)
            raise
        return self._background

    async def _ask(self, method: Method, path: str) -> PushingReply:
        post = bodiless_request(self._endpoint, self._options, method, path)
        return await super()._open(await self._with_credential(post))


def _is_no_refusal(error: ErrorInfo) -> bool:
    """Whether the provider's answer went missing, so that it may have accepted the request."""
    if error.status is None or 200 <= error.status < 300:
        return error.kind in _NO_ANSWER
    return error.status in _GATEWAY_GOT_NO_ANSWER
