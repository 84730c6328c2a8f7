"""The tools that run shell commands: run_command, and check_project, which finds and runs the project's tests."""

import importlib
import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.text import as_on_screen, shorten
from ipy_agent.kernel import subprocesses
from ipy_agent.tools.base import Context, Output, Steps
from ipy_agent.tools.text_files import TextFile

MAX_TIMEOUT = 24 * 3600


def run_command(
    context: Context, /, command: str, timeout: Annotated[float, Field(gt=0, le=MAX_TIMEOUT)] = 120
) -> Steps:
    """Run a shell command, such as `python script.py`. It gets no input, and is killed after `timeout` seconds."""
    subprocesses.require_runnable(command)
    yield Action("command", f"Run {shorten(command)}", command, "bash", command=command, editable="command")
    return _run(context, command, timeout)


def _run(context: Context, command: str, timeout: float) -> Output:
    finished = subprocesses.run(context.sandbox.wrapped(command), context.environment(), timeout, context.frontend)
    importlib.invalidate_caches()  # A package may have just been installed.
    text = as_on_screen(finished.output).rstrip("\n")
    shown = "[Output that only the user can see.]" if text else "[No output.]"
    output = Output(text or shown, schema_text=shown)
    if finished.exit_code == 0:
        return output
    if finished.exit_code is None:
        note = f"Timed out after {timeout:g} s, and was killed. If it needs longer, pass a larger timeout."
        return replace(output.noting(note), summary="timed out", failed=True)
    status = f"exit code {finished.exit_code}"
    return replace(output.noting(status), summary=status, failed=True)


# check_project

CHECK_TIMEOUT = 1800
MAX_FAILURES = 30  # lines that are repeated at the top of the result
_MAX_LINE = 240
_PACKAGE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_PYTEST_SIGNS = ("pytest.ini", "conftest.py", "test_*.py", "*_test.py", "test*/test_*.py", "test*/*/test_*.py")
# Lines of output that report a failure, the most telling kind first.
_FAILURE_LINES = [
    re.compile(r"(FAILED|FAIL|ERROR)\b|--- FAIL|not ok\b|[✕✖●] "),  # test runners
    re.compile(r"\S+(:\d+(:\d+)?:|\(\d+,\d+\):) (fatal error|error|[A-Z]+\d+)\b|error(\[\w+\])?: "),  # compilers
    re.compile(r"(E +)?[\w.]*(Error|Exception)\b[^:]*: |make(\[\d+\])?: \*\*\*|\S+: No module named "),
]


def check_project(context: Context, /) -> Steps:
    """Run the project's own tests or build. Failures come first."""
    folder, command = _check(context)
    if folder != Path.cwd():
        place = f'/d "{folder}"' if subprocesses.SHELL == "cmd" else shlex.quote(str(folder))
        command = f"cd {place} && {command}"
    subprocesses.require_runnable(command)
    yield Action("command", f"Check: {shorten(command)}", command, "bash", command=command)
    output = _run(context, command, CHECK_TIMEOUT)
    if not output.failed:
        passed = f"Passed: {command}"
        return replace(output, text=f"{passed}\n{output.text}", summary="passed", schema_text=passed)
    failed = f"Failed ({output.summary}): {command}"
    failures = _failures(output.text)
    first = "\n".join([failed, *failures, "\nThe whole output:"] if failures else [failed])
    return replace(output, text=f"{first}\n{output.text}", schema_text=f"{failed}\n[Only the user can see its output.]")


def _check(context: Context) -> tuple[Path, str]:
    """The check's folder and command. The search starts in the current folder, as a repository may hold several."""
    workspace, here = context.paths.workspace, Path.cwd()
    if context.check_command:
        return workspace, context.check_command
    folders = [folder for folder in (here, *here.parents) if folder.is_relative_to(workspace)] or [workspace]
    for folder in folders:
        # What the project calls its check is better than our guess, and any tests are better than a build.
        command = _named(folder, ("check", "test")) or _pytest(folder) or _named(folder, ("build", "all"))
        if command:
            return folder, command
    raise ToolError(
        "No check was found: no Makefile target or package.json script called check, test or build, and no Python "
        "tests. Use run_command, and tell the user of the `check_command` setting."
    )


def _named(folder: Path, names: tuple[str, ...]) -> str:
    """The command for a Makefile target or package.json script with one of these `names`, or ""."""
    makefile = _text(folder / "GNUmakefile") or _text(folder / "makefile") or _text(folder / "Makefile")
    rules = re.findall(r"^([\w.-][\w. -]*):(?!:?=)", makefile, re.MULTILINE)
    targets = {target for rule in rules for target in rule.split()}
    has_make = subprocesses.SHELL != "cmd" or shutil.which("make")  # On Windows a Makefile is mostly for other people.
    if has_make and (target := next((name for name in names if name in targets), None)):
        return f"make {target}"
    scripts = _scripts(folder)
    if script := next((name for name in names if name in scripts), None):
        manager = next((name for lock, name in _PACKAGE_MANAGERS.items() if (folder / lock).exists()), "npm")
        return f"{manager} run {script}"
    return ""


def _scripts(folder: Path) -> set[str]:
    try:
        scripts = json.loads(_text(folder / "package.json") or "{}").get("scripts", {})
        # `npm init` writes a test script that only prints this and fails.
        return {name for name, script in scripts.items() if "no test specified" not in script}
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise ToolError("package.json is damaged, so its check is unknown. Read it, and mend it first.") from None


def _pytest(folder: Path) -> str:
    configured = any(
        re.search(r"^\[(tool[.:])?pytest\b", _text(folder / name), re.MULTILINE)
        for name in ("pyproject.toml", "setup.cfg", "tox.ini")
    )
    has_tests = configured or any(any(folder.glob(sign)) for sign in _PYTEST_SIGNS)
    return "python -m pytest -q --tb=short" if has_tests else ""


def _text(path: Path) -> str:
    return TextFile.load(path).text if path.is_file() else ""


def _failures(output: str) -> list[str]:
    lines = dict.fromkeys(line.strip()[:_MAX_LINE] for line in output.split("\n"))
    found = list(dict.fromkeys(line for pattern in _FAILURE_LINES for line in lines if pattern.match(line)))
    if len(found) > MAX_FAILURES:
        found[MAX_FAILURES:] = [f"[and {len(found) - MAX_FAILURES:,} more such lines]"]
    return found
