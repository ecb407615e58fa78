"""From a URL to where its request goes, directly or through a proxy, and to the head of that request."""

import os
import re
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import SplitResult, quote, urlsplit

from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.transport import Post
from rxllm.transport.bodies import ACCEPT_ENCODING
from rxllm.transport.secrets import PROXY_VARIABLES, basic_login

HAS_SYSTEM_SETTINGS = sys.platform in ("darwin", "win32")  # for proxies and certificates, beside variables

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:%-]+", re.ASCII)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LINE_BREAK = re.compile(r"[\r\n\0]")


class Address(NamedTuple):
    """A server or a proxy."""

    host: str
    port: int
    is_tls: bool

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Route(NamedTuple):
    """Requests with equal routes can share a connection."""

    server: Address
    proxy: Address | None = None
    proxy_login: str | None = None  # the value of proxy-authorization
    trusted: tuple[str | None, str | None] = (None, None)  # SSL_CERT_FILE and SSL_CERT_DIR

    def __repr__(self) -> str:
        return f"{self.server} through the proxy {self.proxy}" if self.proxy else str(self.server)

    def tunnel_request(self) -> bytes:
        """Asks the proxy for a tunnel to the server."""
        login = {"proxy-authorization": self.proxy_login} if self.proxy_login else {}
        return _head(f"CONNECT {self.server}", {"host": str(self.server), **login})


def route_of(post: Post) -> tuple[Route, bytes]:
    """The route of a request, by the environment as it is now, and the head to send along it."""
    variable = os.environ.get
    proxies = tuple(map(variable, PROXY_VARIABLES))
    may_use_proxy = HAS_SYSTEM_SETTINGS or any(proxies)
    settings = (*proxies, variable("no_proxy"), variable("NO_PROXY")) if may_use_proxy else None
    route, target, usual = _plan(post.url, settings)
    if route.server.is_tls or (route.proxy and route.proxy.is_tls):
        route = route._replace(trusted=(variable("SSL_CERT_FILE") or None, variable("SSL_CERT_DIR") or None))
    headers = {**usual, **post.headers, "accept-encoding": ACCEPT_ENCODING}
    if post.method == "POST":
        headers["content-length"] = str(len(post.body))
    headers.pop("transfer-encoding", None)
    return route, _head(f"{post.method} {target}", headers)


def tunnel_refusal(what_happened: str, status: int) -> StreamError:
    """The error for a proxy's answer to CONNECT."""
    hint = " Check the user and password in its URL." if status == 407 else ""
    message = f"{what_happened} with HTTP {status}.{hint}"
    return StreamError(ErrorInfo("network", message, retryable=status >= 500 or status in (408, 429)))


def _head(request: str, headers: Mapping[str, str]) -> bytes:
    if not _HEADER_NAME.fullmatch("".join(headers)) or _LINE_BREAK.search("".join(headers.values())):
        raise MisuseError("A header has a line break in its value, or a name that HTTP does not allow.")
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{request} HTTP/1.1\r\n{lines}\r\n".encode()


@lru_cache(maxsize=256)
def _plan(url: str, proxy_settings: tuple[str | None, ...] | None) -> tuple[Route, str, dict[str, str]]:
    """The route, the target of the request line, and the headers that follow from the URL."""
    parts, server = _parse(url, "The base URL is not a valid http or https URL.")
    host = str(server).removesuffix(f":{_PORTS[parts.scheme]}")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    target = quote(target, safe="%/?:@!$&'()*+,;=")
    headers = {"host": host, "accept": "*/*"}
    if login := _login(parts):
        headers["authorization"] = login
    if not proxy_settings or not (proxy_url := _proxy_url(parts.scheme, server)):
        return Route(server), target, headers
    proxy_parts, proxy = _parse(
        proxy_url, "The proxy is not a valid http or https URL. For SOCKS, pass an httpx `client`."
    )
    route = Route(server, proxy, _login(proxy_parts))
    if server.is_tls:
        return route, target, headers
    if route.proxy_login:
        headers["proxy-authorization"] = route.proxy_login
    return route, f"http://{host}{target}", headers


def _parse(url: str, problem: str) -> tuple[SplitResult, Address]:
    """The error does not quote the URL, since a malformed one may have its password anywhere."""
    try:
        parts = urlsplit(url)
        host, usual_port = (parts.hostname or "").encode("idna").decode(), _PORTS[parts.scheme]
        if _HOST.fullmatch(host):
            return parts, Address(host, usual_port if parts.port is None else parts.port, usual_port == 443)
    except (ValueError, KeyError):
        pass
    raise StreamError(ErrorInfo("invalid-request", problem))


def _login(parts: SplitResult) -> str | None:
    return (login := basic_login(parts)) and f"Basic {login}"


def _proxy_url(scheme: str, server: Address) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(str(server)) or proxy_bypass(server.host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
