"""What follows `local:` in the model setting, and where a downloaded model is kept."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs

from ipy_agent.core.errors import AgentError

DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\S+))?", re.ASCII)
FORMS = (
    "After `local:` give the path of a GGUF file, or a Hugging Face repository as OWNER/NAME, "
    "OWNER/NAME:QUANTISATION or OWNER/NAME:FILE.gguf."
)


@dataclass(frozen=True)
class HubModel:
    repository: str
    choice: str = ""  # a quantisation or a file name, where the repository holds several GGUF files

    @property
    def folder(self) -> Path:
        name = self.repository.replace("/", "--") + (f"@{quote(self.choice, safe='')}" if self.choice else "")
        return platformdirs.user_cache_path("ipy_agent", appauthor=False) / "models" / name

    @property
    def ready_folder(self) -> Path:
        """Appears in one rename, so what it holds is complete."""
        return self.folder / "ready"

    def cached(self) -> Path | None:
        """The file to load. Of a model in several parts that is the first."""
        return min(self.ready_folder.glob("*.gguf"), default=None)


def parse_source(source: str) -> HubModel | Path:
    match = HUB_ID.fullmatch(source or DEFAULT_REPOSITORY)
    # A mistyped file name must not be sent to the hub as though it were a repository.
    if match and not match[1].endswith(".gguf") and not Path(source).is_file():
        return HubModel(match[1], match[2] or "")
    try:
        return Path(source).expanduser().absolute()
    except RuntimeError:  # ~name of a user who does not exist
        return Path(source).absolute()


def require_gguf(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return path
    except OSError as error:
        raise AgentError(f"Cannot read a model at {path}: {error.strerror}. {FORMS}") from None
    raise AgentError(f"{path} is not a GGUF file. {FORMS}")
