"""A run's folder: how it was set up, its results as they come, and its transcripts."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ipy_agent import AgentError
from ipy_agent.core.fileio import write_atomically
from ipy_agent.core.messages import Usage
from ipy_agent.core.text import encodable

Arm = Literal["agent", "bare"]
Replay = Literal["same", "differs", "fails", "no cell", "no answer"]


class Setup(BaseModel):
    """What results must share to be counted together."""

    version: Literal[1] = 1
    model: str
    data: Path
    max_steps: int
    seconds: float
    settings: dict[str, str]


class Result(BaseModel):
    id: int
    arm: Arm
    right: bool
    answer: str
    error: str
    replay: Replay
    steps: int
    usage: Usage
    seconds: float
    processor_seconds: float


class Results:
    def __init__(self, folder: Path, setup: Setup) -> None:
        self._file, self._transcripts = folder / "results.jsonl", folder / "transcripts"
        self._transcripts.mkdir(parents=True, exist_ok=True)
        written = self._file.read_bytes() if self._file.exists() else b""
        whole = written[: written.rfind(b"\n") + 1]  # A run that was killed may have left half a line.
        try:
            results = [Result.model_validate_json(line) for line in whole.splitlines()]
            before = Setup.model_validate_json((folder / "setup.json").read_bytes()) if results else setup
        except (ValidationError, FileNotFoundError):
            raise AgentError(
                f"{folder} holds results that this version cannot read. Name another with --out."
            ) from None
        for name, value in before:
            if value != getattr(setup, name):
                raise AgentError(f"The results in {folder} were made with {name} {value}. Name another with --out.")
        write_atomically(folder / "setup.json", setup.model_dump_json(indent=2).encode())
        if whole != written:
            write_atomically(self._file, whole)
        self.done = {(result.id, result.arm): result for result in results}

    def add(self, result: Result, transcript: str) -> None:
        (self._transcripts / f"{result.id}-{result.arm}.txt").write_text(encodable(transcript), "utf-8")
        with self._file.open("a", encoding="utf-8") as file:
            file.write(result.model_dump_json() + "\n")
        self.done[result.id, result.arm] = result
