"""What the model may read of files and cells when no data values are shared."""

import csv
from dataclasses import replace
from pathlib import Path

from ipy_agent.core.text import size
from ipy_agent.kernel.notebook.cell import Cell

_CODE_SUFFIXES = frozenset(
    ".py .pyi .pyx .r .jl .m .do .sas .scala .java .c .h .cc .cpp .hpp .cu .f90 .go .rs .rb .pl .js .mjs .jsx .ts .tsx "
    ".css .sh .bash .zsh .ps1 .bat .mk .smk .nf .stan".split()
)
_CODE_NAMES = frozenset(
    "makefile dockerfile snakefile pyproject.toml setup.cfg tox.ini pytest.ini requirements.txt environment.yml "
    "package.json .gitignore agents.md claude.md".split()
)
_TABLE_SUFFIXES = (".csv", ".tsv")
_MISSING = frozenset("na nan n/a #n/a n.a. null none nil missing unknown".split())
TABLE_SAMPLE = 20_000
WITHHELD_TEXT = "[Text that only the user can see.]"


def is_code(path: Path) -> bool:
    """By an allow list, since data comes under every name. SQL is left out because dumps are SQL."""
    return path.suffix.lower() in _CODE_SUFFIXES or path.name.lower() in _CODE_NAMES


def data_file_outline(path: Path, start: str) -> str:
    header = _header(start) if path.suffix.lower() in _TABLE_SUFFIXES else ""
    return (
        f"[{path.name} ({size(path.stat().st_size)}) may hold data values, so only the user can see it.{header} "
        "Load it in a cell, and use inspect_variable.]"
    )


def _header(start: str) -> str:
    """The first row, but only if it is plainly not one more row of data."""
    rows = start.split("\n")[:-1][:20]
    try:
        dialect = csv.Sniffer().sniff("\n".join(rows), ",;\t|")
        names, *body = csv.reader(rows, dialect)
    except (csv.Error, ValueError):
        return ""
    if not all(names) or any(map(_is_number, names)) or any(len(row) != len(names) for row in body):
        return ""
    columns = zip(names, zip(*body, strict=True), strict=False)
    over_numbers = [name for name, cells in columns if _holds_numbers(cells)]
    if not over_numbers or not all(any(map(str.isalpha, name)) for name in over_numbers):
        return ""
    return f" Its columns, separated by {dialect.delimiter!r}: {', '.join(names)}."


def _holds_numbers(cells: tuple[str, ...]) -> bool:
    return all(_is_number(cell) for cell in cells if cell) and any(map(str.isdigit, "".join(cells)))


def _is_number(text: str) -> bool:
    text = text.strip()
    return text.lstrip("+-").replace(".", "").replace(",", "").isdigit() or text.lower() in _MISSING


def without_prose(cell: Cell) -> Cell:
    """Markdown is where findings, and so values, are written down."""
    return cell if cell.cell_type == "code" else replace(cell, source=WITHHELD_TEXT)
