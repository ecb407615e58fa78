import os

import pytest


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("_HOST", "_ENDPOINT", "_URL", "_PROJECT", "_LOCATION", "_ACCOUNT", "_ACCOUNT_ID")):
            monkeypatch.delenv(name)
