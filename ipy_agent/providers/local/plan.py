"""What has to be downloaded for a model, and how much room that takes."""

from pathlib import Path

from pydantic import BaseModel

from ipy_agent.providers.local.source import HubModel

Q8_0_SHARE = 0.54  # 34 bytes for every 32 weights of 2 bytes, and the tokenizer


class RemoteFile(BaseModel):
    name: str
    size: int
    sha256: str = ""  # the hub gives one only for large files
    existing_copy: Path | None = None  # in the user's own Hugging Face cache: used, and left alone


class Plan(BaseModel):
    model: HubModel
    revision: str
    files: list[RemoteFile]
    needs_conversion: bool

    @property
    def download_folder(self) -> Path:
        """Named for the revision, so that a resumed file is never half one version and half another."""
        return self.model.folder / "unfinished" / self.revision

    def path_of(self, file: RemoteFile) -> Path:
        return file.existing_copy or self.download_folder / Path(file.name).name

    @property
    def total_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def kept_bytes(self) -> int:
        return round(self.total_bytes * Q8_0_SHARE) if self.needs_conversion else self.total_bytes

    def missing_bytes(self) -> int:
        return sum(max(0, file.size - size_on_disk(self.path_of(file))) for file in self.files)

    def needed_bytes(self) -> int:
        return self.missing_bytes() + (self.kept_bytes if self.needs_conversion else 0)


def size_on_disk(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def in_units(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
