import os
import re
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from rxllm import default_models, wires
from rxllm.pipelines.specs import registry
from tests.support.server import Server

# A shell's background job ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("thorough", deadline=None, database=None, max_examples=10_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


_NO_FILE = str(Path(__file__).with_name("no-credentials"))
# Without a key, the cloud libraries read the developer's own files and then ask a metadata address.
_NO_SIGN_IN = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": _NO_FILE,
    "AWS_SHARED_CREDENTIALS_FILE": _NO_FILE,
    "BOTO_CONFIG": _NO_FILE,
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "CLOUDSDK_CONFIG": _NO_FILE,
    "NO_GCE_CHECK": "true",
}
# google-auth reads NO_GCE_CHECK when it is imported, which can be before any fixture runs.
os.environ.update(_NO_SIGN_IN)

_REAL_SETTING = re.compile(
    r"(_KEY|_TOKEN|_URL|_HOST|_ENDPOINT|_PROJECT|_LOCATION|_ACCOUNT|_ACCOUNT_ID|_PROXY)$"
    r"|^(AWS|AZURE|GOOGLE|GCE|APPENGINE)_"
)


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    """With no key, proxy or cloud sign-in, no test can reach a real provider by mistake."""
    for name in list(os.environ):
        if _REAL_SETTING.search(name.upper()) and name not in _NO_SIGN_IN:
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def own_registries():
    """What a test or an example registers is forgotten afterwards, so that the tests pass in any order."""
    registries = [
        *registry.FUNCTIONS.values(),
        registry.TOOLS,
        registry.LISTENERS,
        wires._wires,
        default_models.providers,
        default_models.models,
        default_models.credentials,
    ]
    before = [dict(each) for each in registries]
    yield
    for each, entries in zip(registries, before, strict=True):
        each.clear()
        each.update(entries)


@pytest.fixture
def server():
    with Server() as running:
        yield running
