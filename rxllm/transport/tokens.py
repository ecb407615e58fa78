"""Keeps an access token fresh, for any number of requests, threads and event loops."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Lock, Thread
from time import time

SIGN_IN_SECONDS = 60.0  # the longest that a request waits for credentials
_RENEW_SECONDS = 200  # before it expires; metadata servers hand out the old token until about then
_LAST_SECONDS = 30  # a token with less left could expire on its way
_PAUSE_SECONDS = 10  # between renewals that no request waits for


@dataclass(frozen=True)
class Token:
    """A bearer token, when it expires as a Unix time, and any headers that go with it."""

    value: str = field(repr=False)
    expires: float
    headers: Mapping[str, str] = field(default_factory=dict)


class TokenCache:
    """Calls `fetch` on a thread, once for all who need a token at that time. A failure is not remembered."""

    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch = fetch
        self._token: Token | None = None
        self._lock = Lock()
        self._fetching: Future[Token | Exception] | None = None
        self._began = 0.0

    async def get(self) -> Token:
        """A usable token. One that will soon expire is still returned, while the next is fetched."""
        token, now = self._token, time()
        if token and token.expires - now > _LAST_SECONDS:
            if token.expires - now < _RENEW_SECONDS and now - self._began > _PAUSE_SECONDS:
                self._fetch_once()
            return token
        outcome = await asyncio.wrap_future(self._fetch_once())
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _fetch_once(self) -> Future[Token | Exception]:
        with self._lock:
            is_stuck = time() - self._began > SIGN_IN_SECONDS
            if self._fetching is None or self._fetching.done() or is_stuck:
                self._fetching, self._began = Future(), time()
                # From now on, a request that is cancelled cannot cancel the fetch for the others.
                self._fetching.set_running_or_notify_cancel()
                # A daemon, so that a token endpoint that hangs cannot keep the program from ending.
                Thread(target=self._run, args=(self._fetching,), name="rxllm-sign-in", daemon=True).start()
            return self._fetching

    def _run(self, outcome: Future[Token | Exception]) -> None:
        try:
            self._token = token = self._fetch()
        except Exception as error:
            outcome.set_result(error)  # as an exception, asyncio would log it if the request had gone
        else:
            outcome.set_result(token)
