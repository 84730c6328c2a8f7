"""Questions in DABench's format, and that benchmark's rules for a right answer."""

import random
import re
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from ipy_agent import AgentError

TAG = re.compile(r"@(\w+)\[(.*?)\]")
TOLERANCE = 1e-6


class Question(BaseModel):
    id: int
    question: str
    constraints: str
    format: str
    file_name: str = Field(pattern=r"^[^/\\]+$")
    level: str
    answers: list[tuple[str, str]] = Field(min_length=1)

    @property
    def prompt(self) -> str:
        return (
            f"The data is in {self.file_name}. {self.question}\n"
            f"Constraints: {self.constraints}\n"
            f"Give the final answer as @name[value], in exactly this format: {self.format}"
        )

    def is_answered_by(self, reply: str) -> bool:
        """True if the reply has the right `@name[value]` for every label. Of a repeated name, the last counts."""
        given = dict(TAG.findall(reply))
        return all(name in given and _same(given[name], label) for name, label in dict(self.answers).items())


def load(folder: Path) -> list[Question]:
    file = folder / "questions.jsonl"
    if not file.is_file():
        raise AgentError(f"There is no {file}. Name a folder of questions with --data: see docs/evaluation.md.")
    questions: dict[int, Question] = {}
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").split("\n"), 1):
        if not line.strip():
            continue
        try:
            question = Question.model_validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            raise AgentError(": ".join([f"{file}, line {number}", *map(str, fault["loc"]), fault["msg"]])) from None
        if question.id in questions:
            raise AgentError(f"{file}, line {number}: the id {question.id} is taken. Give each question its own.")
        if not (folder / "tables" / question.file_name).is_file():
            raise AgentError(f"{file}, line {number}: {question.file_name} is not in {folder / 'tables'}.")
        questions[question.id] = question
    return list(questions.values())


def sample(questions: list[Question], level: str | None, size: int | None, seed: int) -> list[Question]:
    """The start of a seeded shuffle, so that a larger sample holds every smaller one."""
    chosen = sorted((q for q in questions if level in (None, q.level)), key=lambda q: q.id)
    if not chosen:
        levels = ", ".join(sorted({q.level for q in questions}))
        raise AgentError(f"No question is {level}. The levels are: {levels}." if levels else "There are no questions.")
    random.Random(seed).shuffle(chosen)
    return chosen[:size]


def _same(value: str, label: str) -> bool:
    try:
        return value == label or abs(float(value) - float(label)) < TOLERANCE
    except ValueError:
        return False
