"""What happened in the kernel. It is saved at every step, since the kernel may be killed."""

import json
from pathlib import Path

from pydantic import BaseModel

from ipy_agent.core.fileio import write_atomically
from ipy_agent.core.messages import Message, Prompt, Reply, Usage
from ipy_agent.notebook.base import Cell


class Trace(BaseModel):
    transcript: list[str] = []
    answer: str = ""
    steps: int = 0
    usage: Usage = Usage()
    cells: list[Cell] = []
    outage: str = ""  # why the model could not be reached, which says nothing of its skill

    def save(self, file: Path) -> None:
        write_atomically(file, json.dumps(self.model_dump(), default=repr).encode())

    @classmethod
    def load(cls, file: Path) -> "Trace":
        return cls.model_validate(json.loads(file.read_bytes())) if file.exists() else cls()


def written_out(message: Message) -> str:
    if isinstance(message, Prompt):
        return "\n".join(filter(None, ["--- user", message.context, message.text]))
    if isinstance(message, Reply):
        calls = [
            "\n".join([f"> {call.name}", *(f"{name}: {value}" for name, value in call.arguments.items())])
            for call in message.calls
        ]
        return "\n".join(filter(None, [f"--- model ({message.stop})", message.text, *calls]))
    return f"--- result ({message.status})\n{message.text}"
