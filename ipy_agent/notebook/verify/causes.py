"""From the error that stopped the run to its likely cause."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from ipy_agent.core.text import as_on_screen, clip, inline_code, shorten
from ipy_agent.kernel.outputs import without_blobs
from ipy_agent.notebook.verify.hidden import HiddenState
from ipy_agent.notebook.verify.steps import Step
from ipy_agent.notebook.verify.verdict import Finding, Kind

MAX_TRACEBACK = 2500
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_QUOTED = re.compile(r"""['"`]([^'"`\n]{1,1000})['"`]""")
_FINDS_MODULES = re.compile(r"sys\.path|(pip|conda|uv) +(install|add)\b|%%writefile|%%file")


@dataclass(frozen=True)
class Failure:
    step: Step
    error: str
    message: str
    traceback: str
    folder: Path  # the fresh kernel's, at that moment

    def finding(self) -> Finding:
        shown = as_on_screen(self.traceback).strip("-\n") or f"{self.error}: {self.message}"
        text = f"{self.step.title} fails with {inline_code(shorten(self.error))}."
        return Finding("error", text, self.step.cell.id, values=clip(without_blobs(shown), MAX_TRACEBACK))


def cause_of(failure: Failure, hidden: HiddenState, start: Path, live_folder: Path | None) -> Finding | None:
    step = failure.step
    undefined = _UNDEFINED.match(failure.message) if failure.error == "NameError" else None
    # A name that is in no cell may be data, as from `eval`.
    if undefined and any(re.search(rf"\b{undefined[1]}\b", other.code) for other in hidden.steps):
        return hidden.why_missing(undefined[1], step)
    later = [other for other in hidden.steps if other.position > step.position]
    quoted = _QUOTED.findall(failure.message[:5000])
    cause: tuple[Kind, str] | None
    if failure.error == "FileNotFoundError":
        path = quoted[-1] if quoted else failure.message[:1000].removesuffix(" not found.")
        cause = _missing_file(path, failure.folder, start, live_folder, later)
    else:
        cause = _other_cause(failure, quoted, later)
    return cause and Finding(cause[0], f"{step.title} {cause[1]}", step.cell.id)


def _missing_file(path: str, now: Path, start: Path, live: Path | None, later: list[Step]) -> tuple[Kind, str]:
    if now != start.resolve() and _exists(start / path):
        return "working_directory", "misses a file of the notebook's folder, because the code above has left it."
    if live and live != now and _exists(live / path):
        return "working_directory", (
            "needs a file that is found only from the live kernel's folder, which no cell above changes to. "
            "Give its path from the notebook's folder."
        )
    if (name := PurePath(path).name) and (other := next((step for step in later if name in step.code), None)):
        return "missing_file", f"needs a file that is not there. If {other} makes it, move that cell up."
    return "missing_file", "needs a file that is not there. Restore it, or make it in a cell above."


def _other_cause(failure: Failure, quoted: list[str], later: list[Step]) -> tuple[Kind, str] | None:
    step, error = failure.step, failure.error
    if error == "StdinNotImplementedError":
        return (
            "input",
            "asks for typed input, which nobody gives here. Set the value in code, or tag it `skip-execution`.",
        )
    if error == "AgentSkipped":
        return "needs_agent", "calls the agent, which is skipped. Put the result in a cell."
    if error == "ModuleNotFoundError":
        if other := next((other for other in later if _FINDS_MODULES.search(other.code)), None):
            return "missing_module", f"imports a module that is not found. If {other} provides it, move that cell up."
        return "missing_module", "imports a module that is not found. Install it, or extend `sys.path` in a cell."
    if error == "UsageError" and "not found" in failure.message:
        return "missing_magic", "uses a magic that no cell above loads. Add its `%load_ext`."
    if error == "KeyError" and "Out[" in step.code and failure.message.isdecimal():
        return "history", "reads the output of an earlier run from `Out`. Give that value a name in a cell."
    if error == "KeyError" and quoted and re.search(rf"environ\[.{re.escape(quoted[0])}.\]", step.code):
        return "environment", "reads an environment variable that no cell above sets."
    if error not in ("KeyError", "AttributeError", "IndexError", "ColumnNotFoundError") or not step.names.uses:
        return None
    for other in later:
        shared = step.names.uses & (other.names.mutates | other.names.defines)
        if shared and any(re.search(rf"""['".]{re.escape(key)}(?!\w)""", other.code) for key in quoted[-5:]):
            return "out_of_order", f"seems to need the change that {other} makes to `{min(shared)}` later. Move it up."
    if step.cell.execution_count is not None and not any(out["output_type"] == "error" for out in step.cell.outputs):
        names = ", ".join(f"`{name}`" for name in sorted(step.names.uses)[:10])
        return (
            "changed_in_kernel",
            f"worked when it last ran. Unless it has been edited since, what it reads ({names}) was not as the cells "
            "above leave it.",
        )
    return None


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # Such as a name that is too long.
        return False
