"""What the AWS configuration files say, which a Bedrock URL needs before botocore is ever imported."""

import os
from contextlib import suppress
from functools import lru_cache

FileVersions = tuple[tuple[str, tuple[int, int, int] | None], ...]

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


def file_versions() -> FileVersions:
    """The paths of the config and credentials files, each with a value that changes when the file does."""
    paths = (os.path.expanduser(os.path.expandvars(os.environ.get(*each))) for each in _FILES.items())
    return tuple((path, _version(path)) for path in paths)


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def profile_region() -> str | None:
    """The region of the current profile, as botocore would find it."""
    profile = os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or "default"
    return _region(profile, file_versions())


@lru_cache(maxsize=1)
def _region(profile: str, files: FileVersions) -> str | None:
    import configparser

    (config, _), (credentials, _) = files
    places = [(credentials, profile), (config, f"profile {profile}")]
    if profile == "default":
        places.append((config, profile))
    for path, section in places:
        parser = configparser.RawConfigParser()
        # An error here would quote a line of the file, which may hold a secret.
        with suppress(configparser.Error, UnicodeError):
            parser.read(path, encoding="utf-8")
            if region := parser.get(section, "region", fallback=None):
                return region
    return None
