import os
import re

import pytest
from hypothesis import settings

from tests.support.server import Server

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("thorough", deadline=None, database=None, max_examples=10_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    """With no key and no proxy, no test can reach a real provider by mistake."""
    for name in list(os.environ):
        if re.search(
            r"(_KEY|_TOKEN|_URL|_HOST|_ENDPOINT|_PROJECT|_LOCATION|_ACCOUNT|_ACCOUNT_ID|_PROXY)$|^AWS_",
            name.upper(),
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def server():
    with Server() as running:
        yield running
