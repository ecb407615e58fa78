"""Signs a Bedrock request with the AWS credentials that botocore finds.

Finding and refreshing them reads files, runs programs and may use the network, so it happens in a thread.
"""

import asyncio
import os
import re
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

from rxllm.catalog.aws_files import FileVersions, file_versions
from rxllm.protocol.transport import Post

_REGION_IN_HOST = re.compile(r"(?:^|\.)bedrock-runtime(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\.")
_finding = Lock()  # so that many requests at once look for credentials only once


async def signed(post: Post) -> tuple[Post, list[str]]:
    """The signed request, and the secrets that must not show in an error."""
    return await asyncio.to_thread(_sign, post)


def _sign(post: Post) -> tuple[Post, list[str]]:
    from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
    from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]

    with _finding:
        found, usual_region = _credentials(
            frozenset(each for each in os.environ.items() if "AWS_" in each[0]), file_versions()
        )
    in_host = _REGION_IN_HOST.search(urlsplit(post.url).hostname or "")
    region = in_host[1] if in_host else os.environ.get("AWS_REGION") or usual_region
    if not region:
        raise LookupError("Its URL names no region: set AWS_REGION.")
    credentials = found.get_frozen_credentials()  # refreshes those that are about to expire
    # Only what must be is signed, since HTTP clients and proxies may rewrite other headers.
    covered = {
        name: value for name, value in post.headers.items() if name.startswith(("x-amz", "content-type"))
    }
    request = AWSRequest(post.method, post.url, covered, post.body)
    SigV4Auth(credentials, "bedrock", region).add_auth(request)
    headers = {**post.headers, **{name.lower(): value for name, value in request.headers.items()}}
    return replace(post, headers=headers), list(filter(None, [credentials.token, credentials.secret_key]))


@lru_cache(maxsize=1)
def _credentials(_environment: frozenset[tuple[str, str]], _files: FileVersions) -> tuple[Any, str | None]:
    """The credentials and the profile's region, found again whenever the variables or the files change.

    A failure is not cached, so logging in takes effect at the next request.
    """
    from botocore.session import Session  # type: ignore[import-untyped]

    session = Session()
    if (credentials := session.get_credentials()) is None:
        raise LookupError(
            "There are no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )
    return credentials, session.get_config_variable("region")
