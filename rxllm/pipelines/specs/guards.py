"""What keeps a spec to being data: it chooses no host, holds no key, and stays in its own folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from rxllm.catalog.models import default_models
from rxllm.protocol.errors import MisuseError
from rxllm.transport import secrets

# A body field can redirect a request too: gateways such as LiteLLM obey an `api_base` in it.
CONNECTION = frozenset(
    {"base_url", "api_base", "api_key", "key_env", "headers", "provider_options", "client", "models"}
)
USE_A_NAMED_MODEL = (
    "A spec cannot say where a request goes or what is sent along with it. Set that on a Model in Python, "
    'add it with rxllm.default_models.add(model), and name it as "provider/id". '
    "For a server of your own, a variable such as OPENAI_BASE_URL or VLLM_BASE_URL also sets the address."
)

_KEY_LIKE = re.compile(r"[\w-]{20}", re.ASCII)
# Some wires put the id in the URL, where "..", "?", "#" or "%" would lead elsewhere.
_MODEL_NAME = re.compile(r"[\w@~][\w.:@+-]*(/[\w@~][\w.:@+-]*)*", re.ASCII)


def is_secret(name: str) -> bool:
    return name in CONNECTION or secrets.is_secret(name)


def spells_a_key(pattern: str) -> bool:
    """Whether a pattern to redact may be the very secret, and not a description of it."""
    return bool(_KEY_LIKE.search(pattern))


def check_model_name(name: str) -> None:
    if name not in default_models.models and not _MODEL_NAME.fullmatch(name):
        raise MisuseError(f'{name!r} is not a model\'s name. Write "provider/id", such as "openai/gpt-5".')
    default_models.find(name)


@dataclass(frozen=True)
class LocalPath(os.PathLike[str]):
    """A path that a spec gave. It is checked again at each use, as links may have changed."""

    text: str
    folder: Path
    option: str | int

    def __fspath__(self) -> str:
        written, folder = PureWindowsPath(self.text), self.folder.resolve()  # Windows knows both separators
        path = Path(os.path.realpath(folder.joinpath(*written.parts)))
        if written.anchor or not path.is_relative_to(folder):
            raise MisuseError(f"{self.text!r} is outside the spec's folder. Give a path relative to it.")
        if self.option == "record" and path.suffix != ".jsonl":  # so that it creates no script or setting
            raise MisuseError("The name of a recording that a spec writes ends in .jsonl.")
        hidden = [part for part in path.relative_to(folder).parts if part.startswith(".")]
        if self.text.startswith("~") or any("cache" not in part for part in hidden):
            raise MisuseError(f"{self.text!r} is a hidden or home path, which a spec cannot use.")
        return str(path)
