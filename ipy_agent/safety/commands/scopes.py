"""What "always" and an allow rule may cover: one program and subcommand, and nothing that rides along."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.text import visible
from ipy_agent.safety.commands.launchers import RUNNERS, SHELLS, starts_others
from ipy_agent.safety.commands.words import Call, matches, quoted

_MAX_LENGTH = 10_000
# Much narrower than the grammar on purpose, so that no fault of the parser's can widen a permission.
_WORD = r"""(?:[\w@%+=:,./*?~^-]|'[^']*'|"[^"$`\\]*")++"""
_PLAIN = re.compile(rf"{_WORD}(?:[ \t]++{_WORD})*+")
_NO_SUBCOMMAND = re.compile(
    r"ls|cat|head|tail|wc|[ef]?grep|rg|find|tree|du|df|stat|file|pwd|echo|printf|which|date|sleep|diff|cmp|sort|uniq"
    r"|cut|jq|mkdir|touch|cp|mv|rm|rmdir|ln|chmod|tar|unzip|gzip|curl|wget|ps|free|nproc|uname|nvidia-smi"
    r"|pytest|mypy|pyright|black|flake8|pylint|isort"
)
_TWO_LEVELS = re.compile(
    r"(gh|aws|gcloud|az) .*|git (stash|remote|worktree|submodule|lfs|bisect)|uv (pip|tool|python)|(npm|pnpm|yarn) run"
    r"|(conda|mamba|micromamba) env|docker (compose|image|container|volume|system|network)|jupyter (kernelspec|server)"
)
_INTERPRETERS = (*SHELLS, "python", "ipython", "node", "perl", "ruby", "rscript", "julia", "php", "lua")
_TAKES_CODE = re.compile(
    r"([gm]?awk|sed|ssh|source|\.|r|sqlite3|duckdb|psql|mysql|n?vim?|ex|ed|emacs|gdb|script|tmux|screen|at|crontab"
    r"|srun|mpirun|mpiexec|chroot|unshare|nsenter|bwrap|export|timeit|pdb|cprofile|runpy|trace)( .*)?"
    r"|(docker|podman|kubectl|npm|pnpm|yarn|bundle|uv tool|docker compose|docker container) (exec|x|dlx)( .*)?"
    r"|(docker|podman|kubectl|uv tool|docker compose|docker container|coverage) run( .*)?"
    r"|git (config|filter-branch|difftool|mergetool|bisect run|submodule( -\S+)* foreach)( .*)?",
    re.DOTALL,
)
_ANY_RUNNING_OPTION = re.compile(r"--([\w-]+-)?(exec|eval|command|cmd|program|editor|shell|pager)(=.*)?", re.DOTALL)
_RUNNING_OPTIONS = {
    "find": "-exec -execdir -ok -okdir -delete",
    "git": "--exec --exec-path --upload-pack --receive-pack --config --config-env --template --open-files-in-pager",
    "git clone": "-c -u",
    "git rebase": "-x",
    "git grep": "-O",
    "git ls-remote": "-u",
    "tar": "-I -F --to-command --use-compress-program --checkpoint-action --info-script --new-volume-script",
    "rg": "--pre --hostname-bin",
    "sort": "--compress-program",
    "zip": "-T",
    "rsync": "-e --rsh --rsync-path",
    "scp": "-S -o -F",
    "wget": "-e --execute --use-askpass",
    "man": "-P -H",
    "make": "-E -f --file --makefile --eval",
    "pytest": "--pdbcls",
    "pip": "--python",
}


@dataclass(frozen=True)
class Scope:
    words: Sequence[str]  # the whole command
    length: int  # how many of them "always" stands for
    least: int  # how many of them a rule must name

    def __str__(self) -> str:
        return shlex.join(self.words[: self.length])

    def is_within(self, rule: Sequence[str]) -> bool:
        return len(rule) >= self.least and list(self.words[: len(rule)]) == list(rule)


def scope_of(command: str, folder: Path | None) -> Scope | None:
    """None for anything but one plain command."""
    if len(command) > _MAX_LENGTH:
        return None
    if not _PLAIN.fullmatch(command := command.strip(" \t\n")) or visible(command) != command:
        return None
    words = shlex.split(command)
    if not words[0] or re.search(r"[=*?]", words[0]):
        return None
    # A wildcard can match a file that is named like an option.
    options = [name for word in words if word[:1] in "*?" for name in matches(word, folder) if name.startswith("-")]
    found = None if options else _lengths(words)
    return Scope(words, *found) if found else None


def _lengths(words: Sequence[str]) -> tuple[int, int] | None:
    call = Call([quoted(word) for word in words], None)
    program, rest = call.program, list(words[1:])
    if (program == "python" and rest[:1] == ["-m"]) or (program in RUNNERS and rest[:1] == ["run"]):
        inner = _lengths(rest[1:]) if 1 < len(rest) < 200 and not rest[1].startswith("-") else None
        return inner and (inner[0] + 2, inner[1] + 2)
    if program in _INTERPRETERS:
        return (2, 2) if rest and (not rest[0].startswith(("-", "+")) or rest == ["--version"]) else None
    if starts_others(call) or _is_handed_something_to_run(call):
        return None
    if _NO_SUBCOMMAND.fullmatch(program):
        return 1, 1
    length = 3 if _TWO_LEVELS.fullmatch(" ".join([program, *rest[:1]])) else 2
    # After an option, nothing says which word is the subcommand.
    return len(words) if any(word.startswith("-") for word in words[:length]) else length, 1


def _is_handed_something_to_run(call: Call) -> bool:
    program, operands = call.program, call.operands("-C")
    if _TAKES_CODE.fullmatch(" ".join([program, *operands])) or (program in RUNNERS and "run" in operands):
        return True
    if any(_ANY_RUNNING_OPTION.fullmatch(word) and not word.startswith("--no-") for word in call.arguments):
        return True
    if program == "git":
        before = call.arguments[: call.arguments.index(operands[0])] if operands else call.arguments
        if any(word.startswith(("-c", "--git-dir", "--namespace")) for word in before):
            return True
    if program == "make" and any("=" in word for word in operands):
        return True
    if program == "tar" and operands and re.fullmatch(r"[a-zA-Z]*[IF][a-zA-Z]*", call.arguments[0]):
        return True
    return any(call.has(_RUNNING_OPTIONS.get(name, "")) for name in (program, " ".join([program, *operands[:1]])))
