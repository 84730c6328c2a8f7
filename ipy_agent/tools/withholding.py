"""What the model may read of files and cells when no data values are shared."""

from dataclasses import replace
from pathlib import Path

from ipy_agent.core.text import size
from ipy_agent.data import KnownNames
from ipy_agent.notebook.base import Cell

_CODE_SUFFIXES = frozenset(
    ".py .pyi .pyx .r .jl .m .do .sas .scala .java .c .h .cc .cpp .hpp .cu .f90 .go .rs .rb .pl .js .mjs .jsx .ts .tsx "
    ".css .sh .bash .zsh .ps1 .bat .mk .smk .nf .stan".split()
)
_CODE_NAMES = frozenset(
    "makefile dockerfile snakefile pyproject.toml setup.cfg tox.ini pytest.ini requirements.txt environment.yml "
    "package.json .gitignore agents.md claude.md".split()
)
_TABLE_SUFFIXES = (".csv", ".tsv")
TABLE_SAMPLE = 20_000
WITHHELD_TEXT = "[Text that only the user can see.]"


def is_code(path: Path) -> bool:
    """By an allow list, since data comes under every name. SQL is left out because dumps are SQL."""
    return path.suffix.lower() in _CODE_SUFFIXES or path.name.lower() in _CODE_NAMES


def data_file_outline(path: Path, start: str, known_names: KnownNames) -> str:
    delimiter, names = known_names.header(path, start) if path.suffix.lower() in _TABLE_SUFFIXES else ("", [])
    header = f" Its columns, separated by {delimiter!r}: {', '.join(names)}." if names else ""
    return (
        f"[{path.name} ({size(path.stat().st_size)}) may hold data values, so only the user can see it.{header} "
        "Load it in a cell, and use inspect_variable.]"
    )


def without_prose(cell: Cell) -> Cell:
    """Markdown is where findings, and so values, are written down."""
    return cell if cell.cell_type == "code" else replace(cell, source=WITHHELD_TEXT)
