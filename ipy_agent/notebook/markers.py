"""Keeping Run All from asking again: the `--answered` marker on a prompt, and commenting out a command that has run."""

import hashlib
import re
from contextlib import suppress
from typing import Any

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import AnswerMoved, Frontend, Notice
from ipy_agent.notebook.answers import without_date_mark
from ipy_agent.notebook.base import Cell, FrontendInfo, KernelNotebook

# A cell that holds one prompt and nothing else but comments. Group 1 ends with the magic; group 2 is its line's rest.
_ONLY_A_PROMPT = re.compile(rf"({magic_syntax.ABOVE}(?:%%agent|%agent(?=[^\n]*(?:\n\s*#[^\n]*)*\s*\Z)))(?!\S)([^\n]*)")


def digest(text: str) -> str:
    """Version 1 of the `--answered` hash. It ignores line ends and trailing spaces, which editors and git change."""
    plain = "\n".join(line.rstrip() for line in text.strip().splitlines())
    return hashlib.sha256(plain.encode("utf-8", "replace")).hexdigest()[:8]


def can_mark(info: FrontendInfo) -> bool:
    """Only a prompt that is alone in a cell that we can change gets a marker."""
    return _can_rewrite(info) and bool(_ONLY_A_PROMPT.match(info.source))


def shares_its_cell(info: FrontendInfo) -> bool:
    """Whether a prompt lacks a marker only because its cell holds other code too."""
    return _can_rewrite(info) and "%agent" in info.source and not can_mark(info)


def is_asked_again(info: FrontendInfo, marker: str | None, prompt: str, earlier_prompt: str) -> bool:
    """Whether a cell is surely the one that asked `earlier_prompt`, given that it has the same id.

    VS Code gives an id to another cell when the notebook is reopened, so there the marker or the words must agree too.
    """
    return info.is_live or digest(earlier_prompt) in (marker, digest(prompt))


def prompt_in(source: str) -> str:
    """The prompt of a cell that holds nothing else, and "" for any other cell."""
    if not (match := _ONLY_A_PROMPT.match(source)):
        return ""
    body = source[match.end() :].strip("\r\n") if match[1].endswith("%%agent") else ""
    return "\n".join(filter(None, [magic_syntax.leading_options(match[2])[1], body])).rstrip()


def earlier_cells(cells: list[Cell], prompt_id: str) -> list[Cell]:
    """The cells that this prompt produced when it was last asked. A copy of one has another id, and is the user's."""
    originals = [cell for cell in cells if cell.agent_metadata.get("id") == cell.id]
    return [cell for cell in originals if prompt_id and cell.agent_metadata.get("prompt") == prompt_id]


def continue_after(notebook: KernelNotebook, earlier: list[Cell]) -> str:
    """Have new cells follow the earlier ones, and return what the model must know of those."""
    if not (kept := [cell.id for cell in earlier if not _is_unedited_answer(cell)]):
        return ""
    notebook.continue_after(kept)
    return (
        f"This prompt was asked before, perhaps in other words, and produced cells {', '.join(kept)}. "
        "Read them, and revise them to fit instead of adding the same work again."
    )


def mark(notebook: KernelNotebook, prompt: str, answer: Cell, earlier: list[Cell], frontend: Frontend) -> None:
    """The answer becomes a cell first: with only the marker, the next Run All would clear the answer for good."""
    try:
        if answer.source and notebook.insert_answer(answer.source, _answer_metadata(answer)):
            frontend.show(AnswerMoved())
        marked = _with_marker(notebook.prompt_source, f" --answered {digest(prompt)}")
        notebook.mark_answered(marked, list(filter(_is_unedited_answer, earlier)))
    except ToolError:
        frontend.show(Notice("This cell could not be marked as answered, so running it will ask again.", "warning"))


def replace_answer(notebook: KernelNotebook, old: Cell, new: Cell, frontend: Frontend) -> None:
    """The new answer belongs to the same prompt. It takes the old one's place, unless the user has edited that."""
    try:
        if new.source:
            metadata = _answer_metadata(new) | {"prompt": old.agent_metadata.get("prompt", "")}
            notebook.insert_answer_below(old, new.source, metadata)
            frontend.show(AnswerMoved())
            if not _is_unedited_answer(old):
                raise ToolError("You have edited it, so the new one is below it.")
            notebook.delete(old)
    except ToolError as error:
        frontend.show(Notice(f"The old answer was left in the notebook. {error}", "warning"))


def _answer_metadata(answer: Cell) -> dict[str, Any]:
    return {"answer": digest(answer.source)} | answer.agent_metadata


def unmark(notebook: KernelNotebook) -> None:
    """Drop a marker that no longer matches. If the turn then failed, the old wording would still count as answered."""
    if (source := _with_marker(notebook.prompt_source, "")) != notebook.prompt_source:
        with suppress(ToolError):
            notebook.rewrite(notebook.prompt_id, notebook.prompt_source, source)


def rewrite_command(notebook: KernelNotebook, command: str, *, comment: bool) -> None:
    """Take any key after /setkey out of the cell that is running the command and, with `comment`, the command too."""
    with suppress(ToolError):
        for cell in notebook.live_cells() or [Cell(notebook.prompt_id, "code", notebook.prompt_source)]:
            if cell.id == notebook.prompt_id:
                notebook.rewrite(cell.id, cell.source, commented(cell.source, command, "# " if comment else ""))


def commented(source: str, command: str, sign: str = "# ") -> str:
    def without_key(text: str) -> str:
        if command != "setkey":
            return text
        start, name, rest = text.partition("/setkey")
        provider = [word for word in rest.split()[:1] if word.isalpha() and len(word) < 16 and not sign]
        return " ".join([start + name, *provider])

    def comment(line: re.Match[str]) -> str:
        indent, magic, arguments = line.groups()
        if magic_syntax.leading_options(arguments)[1].split()[:1] != [f"/{command}"]:
            return line[0]
        statement = f"{indent}pass  " if indent and sign else indent  # An indented block must not be left empty.
        return f"{statement}{sign}{without_key(magic)}"

    if magic_syntax.CELL.match(source):
        return "\n".join(f"{sign}{line}" for line in without_key(source).strip().split("\n"))
    return re.sub(r"^([ \t]*)(%agent[ \t](.*))", comment, source, flags=re.MULTILINE)


def _can_rewrite(info: FrontendInfo) -> bool:
    return bool(info.cell_id) and (info.is_live or info.kind == "VS Code")


def _with_marker(source: str, marker: str) -> str:
    """`source` with `marker` in place of any `--answered` among the prompt's leading options."""
    if not (match := _ONLY_A_PROMPT.match(source)):
        return source
    line, position = match[2], 0
    while option := magic_syntax.OPTION.match(line, position):
        if option[1] == "answered":
            line = line[:position] + line[option.end() :]
        else:
            position = option.end()
    return f"{match[1]}{marker}{line}{source[match.end() :]}"


def _is_unedited_answer(cell: Cell) -> bool:
    return cell.agent_metadata.get("answer") == digest(without_date_mark(cell.source))
