"""Judging the shell commands in an action: what is refused, what asks in every mode, and what "always" covers."""

from __future__ import annotations

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Action
from ipy_agent.core.text import visible
from ipy_agent.kernel.subprocesses import SHELL, ShellKind
from ipy_agent.safety import windows_commands
from ipy_agent.safety.paths import PathRules, holds_secrets, resolve
from ipy_agent.safety.python_commands import escapes_in
from ipy_agent.safety.shell_parser import ParsedCommands, commands_in
from ipy_agent.safety.shell_programs import RUNNERS, SHELLS, FileUse, Invocation, runs_its_arguments
from ipy_agent.safety.shell_words import UNKNOWN, literal, located, matches, quoted

_MAX_WARNINGS = 5
_NO_DETOUR = "Do not try another way to the same effect. If it is needed, tell the user, who can run it themselves."
_OUTSIDE_THE_SANDBOX = (
    "Not run: the sandbox is on, and a command that Python starts (`!`, `%%bash`, `%pip`, subprocess) "
    "would run outside it. Use run_command for the command, and keep it out of the code."
)
_UNCHECKED_ON_WINDOWS = "Commands cannot be checked on Windows, so each one asks. Read all of it before you approve."


@dataclass(frozen=True)
class CommandVerdict:
    refusal: str = ""  # why it must not run, written for the model
    warnings: tuple[str, ...] = ()  # reasons to ask the user in any mode
    # For each command that no allow rule covers: what an answer of "always" would cover, or "" if it is not offered.
    scopes: tuple[str, ...] = ()


def judge(action: Action, paths: PathRules, rules: CommandRules) -> CommandVerdict:
    if rules.shell == "cmd" and (verdict := _judge_on_windows(action, rules)):
        return verdict
    parsed = commands_in(action.command, action.code)
    if not (parsed.commands or parsed.uses):
        return CommandVerdict()
    started_by_python = parsed.commands[1:] if action.command else parsed.commands
    if refusal := _refusal(_grave_harm(parsed), parsed.calls, rules, by_python=bool(started_by_python)):
        return CommandVerdict(refusal)
    warnings = [f"This command could not be checked, because {doubt}." for doubt in parsed.doubts]
    if rule := rules.denying(parsed.calls, perhaps=True):
        warnings.append(f"This may turn out to be `{rule}`, which your settings forbid.")
    files = _FileWarnings(paths)
    warnings += [warning for use in dict.fromkeys(parsed.uses) for warning in files.about(use) if warning]
    prefixes = [_prefix_of(each.command, folder) if each.kind == "exact" else None for each, folder in parsed.commands]
    scopes = [f"`{prefix}`" if prefix else "" for prefix in prefixes if not (prefix and rules.allows(prefix))]
    return CommandVerdict("", _few(warnings), tuple(scopes))


def _judge_on_windows(action: Action, rules: CommandRules) -> CommandVerdict | None:
    """The verdict for cmd.exe, where every command asks since no grammar of ours fits. None if there is no command."""
    escapes = [escape.command for escape in escapes_in(action.code) if escape.kind not in ("cd", "writefile")]
    if not (action.command or escapes):
        return None
    calls = [call for command in (action.command, *escapes) for call in windows_commands.calls_in(command)]
    if refusal := _refusal(windows_commands.grave_harm(calls), calls, rules, by_python=bool(escapes)):
        return CommandVerdict(refusal)
    names = (Path(literal(word).replace("\\", "/")) for call in calls for word in call.arguments)
    secrets = [f"{name.name} may hold secrets." for name in names if holds_secrets(name)]
    return CommandVerdict("", _few([_UNCHECKED_ON_WINDOWS, *secrets]), ("",))


def _refusal(harm: str, calls: Sequence[Invocation], rules: CommandRules, *, by_python: bool) -> str:
    if harm:
        return f"Not run: it would {harm}, which is refused in every mode. {_NO_DETOUR}"
    if rule := rules.denying(calls):
        return f"Not run: the user's settings forbid `{rule}`. {_NO_DETOUR}"
    return _OUTSIDE_THE_SANDBOX if rules.sandboxed and by_python else ""


def _few(warnings: list[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(warnings))
    if len(distinct) > _MAX_WARNINGS:
        distinct[_MAX_WARNINGS:] = [f"And {len(distinct) - _MAX_WARNINGS:,} more of the kind."]
    return tuple(distinct)


# The user's allow and deny rules


@dataclass(frozen=True)
class CommandRules:
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    sandboxed: bool = False  # If so, Python may start no command, since that one would not be confined.
    shell: ShellKind = SHELL

    def __post_init__(self) -> None:
        for rule in (*self.allow, *self.deny):
            _words(rule)

    def allows(self, prefix: CommandPrefix) -> bool:
        return any(prefix.is_within(_words(rule)) for rule in self.allow)

    def denying(self, calls: Sequence[Invocation], *, perhaps: bool = False) -> str:
        """The first deny rule that matches one of `calls`, or "". With `perhaps`, an unknown word matches anything."""
        return next((rule for rule in self.deny if _forbids(self._as_call(rule), calls, perhaps)), "")

    def _as_call(self, rule: str) -> Invocation:
        on_windows = windows_commands.calls_in(rule) if self.shell == "cmd" else []
        return on_windows[0] if on_windows else Invocation(_words(rule), None)


def _words(rule: str) -> list[str]:
    try:
        words = shlex.split(rule)
    except ValueError:
        words = []
    if not words or any(word in ("&&", "||", "|", ";", ">", ">>") or "*" in word for word in words):
        raise AgentError(
            f"The rule {rule!r} in allow_commands or deny_commands cannot be used. "
            "Give the first words of one command, with no wildcard, such as 'git push'."
        )
    return words


def _forbids(rule: Invocation, calls: Sequence[Invocation], perhaps: bool) -> bool:
    options = [word for word in rule.arguments if word.startswith("-")]
    return any(
        call.program == rule.program
        and _starts_with(call.arguments, rule.operands(), perhaps)
        and all(_has(call, option) for option in options)
        for call in calls
    )


def _has(call: Invocation, option: str) -> bool:
    if option.startswith("--"):
        return call.has(option.partition("=")[0])
    return all(call.has(f"-{letter}") for letter in option[1:])


def _starts_with(arguments: Sequence[str], wanted: list[str], perhaps: bool) -> bool:
    """Whether the operands start with `wanted`. Options and their values are skipped: `git -C x push` is a push."""
    after_option = False
    for word in map(literal, arguments):
        if not wanted or (perhaps and UNKNOWN in word):
            return True
        if word == wanted[0]:
            wanted = wanted[1:]
        elif not word.startswith("-") and not after_option:
            return False
        after_option = word.startswith("-") and "=" not in word
    return not wanted


# Commands that are refused in every mode, whatever the user would answer

_AS_ANOTHER_USER = re.compile(r"sudo|sudoedit|su|doas|pkexec|run0|runuser")
_STOPS = re.compile(r"shutdown|reboot|halt|poweroff|kexec")
_FORMATS = re.compile(r"mkfs(\..+)?|mke2fs|mkswap|mkdosfs|mkntfs|newfs(_.+)?|wipefs|blkdiscard")
_PARTITIONS = re.compile(r"[cs]?fdisk|s?gdisk|parted")
_SYSTEM = "bin boot dev etc home lib lib64 opt root sbin srv usr var usr/bin usr/lib Applications Library System Users"
_HARMLESS_DEVICE = re.compile(r"/dev/(null|zero|full|u?random|std(in|out|err)|tty|(fd|pts)/.*)")
_NO_DEVICE = re.compile(r"/dev/(shm|tcp|udp)(/.*)?")
_EVERYTHING = re.compile(r"(/+(\*+|\?\*|\.\*|\.\[[!^]\.\]\*|\.\?\?\*|\*\.\*))+/*$")  # an ending such as `/*` or `/.*`


def _grave_harm(parsed: ParsedCommands) -> str:
    """The harm that the commands would do to the machine, completing "it would …", or "" if none."""
    if parsed.fork_bomb:
        return "start processes without end"
    return next(filter(None, [*map(_harm_by_program, parsed.calls), *map(_harm_to_files, parsed.uses)]), "")


def _is_harmless_device(path: Path) -> bool:
    return bool(_HARMLESS_DEVICE.fullmatch(os.path.normpath(path)))


def _harm_by_program(call: Invocation) -> str:
    program, operands = call.program, call.operands()
    if _AS_ANOTHER_USER.fullmatch(program):
        return "run with another user's rights"
    if (
        _STOPS.fullmatch(program)
        or (program in ("systemctl", "loginctl") and any(map(_STOPS.fullmatch, operands)))
        or (program in ("init", "telinit") and operands in (["0"], ["6"]))
    ):
        return "stop or restart the machine"
    if (
        _FORMATS.fullmatch(program)
        or (_PARTITIONS.fullmatch(program) and not call.has("-l --list"))
        or (program == "diskutil" and re.match("(?i)erase|zero|partition|reformat|secure", "".join(operands)))
    ):
        return "format or partition a disk"
    if program == "killall5" or (program == "kill" and "-1" in call.arguments[1:]):
        return "end every process of the user's"
    return ""


def _harm_to_files(use: FileUse) -> str:
    if use.how in ("name", "read"):
        return ""
    verb = "remove" if use.how == "remove" else "change"
    if (use.how == "remove" or use.recursive) and _EVERYTHING.search(f"/{use.word}"):
        folder_word = _EVERYTHING.sub("/", use.word if use.word.startswith("/") else f"./{use.word}")
        if (folder := located(literal(folder_word), use.folder)) and _is_vital(resolve(folder), use):
            return f"{verb} everything in {resolve(folder)}"
    for named, path in use.paths():
        if use.recursive and use.how != "overwrite" and _is_vital(path, use):
            return f"{verb} all of {path}"
        if _is_device(path) and (use.how == "remove" or not any(map(_is_harmless_device, (named, path)))):
            return f"write to the device {path}"
    return ""


def _is_vital(path: Path, use: FileUse) -> bool:
    """Whether `path` is the home folder, a folder above it, or a system folder."""
    home = resolve(Path.home())
    if path == home:
        return use.how == "remove"  # `chmod -R` on one's own home folder is a common repair.
    return home.is_relative_to(path) or str(path)[1:] in _SYSTEM.split() or path in map(resolve, ["/etc", "/var"])


def _is_device(path: Path) -> bool:
    return (str(path).startswith("/dev/") and not _NO_DEVICE.fullmatch(str(path))) or path.name == "sysrq-trigger"


# Files that make a command ask in every mode

_READABLE_BY_ALL = "/usr /bin /sbin /lib /lib64 /etc /opt /proc /sys /dev /nix /System /Library /Applications"
_ROOT_IF_EMPTY = re.compile(rf"{UNKNOWN}/+\**")  # as in `rm -r $BUILD/*`


class _FileWarnings:
    """The path rules as they apply to commands, which may also read system folders and use temporary ones."""

    def __init__(self, rules: PathRules) -> None:
        self._rules = rules
        self._public = [resolve(folder) for folder in (*_READABLE_BY_ALL.split(), sys.prefix, sys.base_prefix)]
        self._temporary = {resolve(folder) for folder in ("/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir())}
        self._home = resolve(Path.home())

    def about(self, use: FileUse) -> Iterator[str]:
        if use.how == "remove" and use.recursive and _ROOT_IF_EMPTY.fullmatch(use.word):
            yield "If its variable is empty, this removes everything from the root folder down."
        elif use.how != "name" and use.word.startswith(UNKNOWN) and holds_secrets(name := Path(literal(use.word))):
            yield f"{name.name} may hold secrets."
        for named, path in use.paths():
            if not _is_harmless_device(named) and not _is_harmless_device(path):
                yield self._about_path(use, Path(os.path.normpath(named)), path)

    def _about_path(self, use: FileUse, named: Path, path: Path) -> str:
        rules, writing = self._rules, use.how not in ("name", "read")
        if rules.is_private(path):
            return rules.concern(path, writing=writing)
        # For a program that is not listed, a word such as `credentials` counts as a file only if the file exists.
        if (holds_secrets(named) or holds_secrets(path)) and (use.how != "name" or os.path.lexists(path)):
            return f"{(named if holds_secrets(named) else path).name} may hold secrets."
        if use.how == "name" or self._is_scratch(path):
            return ""
        if not writing and any(path.is_relative_to(folder) for folder in self._public):
            return ""
        if use.how == "remove" and rules.workspace.is_relative_to(path):
            return "This removes the whole workspace."
        if writing and rules.grants_control(named):
            return f"{named.name} can decide what runs on this machine."
        below = rules.guarded_below(path) if use.how == "remove" and use.recursive else []
        return rules.concern(below[0] if below else path, writing=writing)

    def _is_scratch(self, path: Path) -> bool:
        """Whether `path` is in a temporary folder, and apart from any workspace, home or agent's folder there."""
        for folder in self._temporary:
            if folder in path.parents and not path.is_relative_to(self._rules.workspace):
                top = folder / path.relative_to(folder).parts[0]
                taken = any(place.is_relative_to(top) for place in (self._rules.workspace, self._home))
                return not taken and not top.name.startswith("ipy-agent-")
        return False


# What "always" and an allow rule cover: one program and subcommand, and nothing else that the command could run

_MAX_LENGTH = 10_000
# A plain command is matched by this narrow pattern, not by the parser, so that a parser bug cannot widen a permission.
_WORD = r"""(?:[\w@%+=:,./*?~^-]|'[^']*'|"[^"$`\\]*")++"""
_PLAIN = re.compile(rf"{_WORD}(?:[ \t]++{_WORD})*+")
_NO_SUBCOMMAND = re.compile(
    r"ls|cat|head|tail|wc|[ef]?grep|rg|find|tree|du|df|stat|file|pwd|echo|printf|which|date|sleep|diff|cmp|sort|uniq"
    r"|cut|jq|mkdir|touch|cp|mv|rm|rmdir|ln|chmod|tar|unzip|gzip|curl|wget|ps|free|nproc|uname|nvidia-smi"
    r"|pytest|mypy|pyright|black|flake8|pylint|isort"
)
_TWO_SUBCOMMANDS = re.compile(
    r"(gh|aws|gcloud|az) .*|git (stash|remote|worktree|submodule|lfs|bisect)|uv (pip|tool|python)|(npm|pnpm|yarn) run"
    r"|(conda|mamba|micromamba) env|docker (compose|image|container|volume|system|network)|jupyter (kernelspec|server)"
)
_INTERPRETERS = (*SHELLS, "python", "ipython", "node", "perl", "ruby", "rscript", "julia", "php", "lua")
# Programs and subcommands whose arguments are code or another command.
_TAKES_CODE = re.compile(
    r"([gm]?awk|sed|ssh|source|\.|r|sqlite3|duckdb|psql|mysql|n?vim?|ex|ed|emacs|gdb|script|tmux|screen|at|crontab"
    r"|srun|mpirun|mpiexec|chroot|unshare|nsenter|bwrap|export|timeit|pdb|cprofile|runpy|trace)( .*)?"
    r"|(docker|podman|kubectl|npm|pnpm|yarn|bundle|uv tool|docker compose|docker container) (exec|x|dlx)( .*)?"
    r"|(docker|podman|kubectl|uv tool|docker compose|docker container|coverage) run( .*)?"
    r"|git (config|filter-branch|difftool|mergetool|bisect run|submodule( -\S+)* foreach)( .*)?",
    re.DOTALL,
)
# Options whose value is run: first those that mean so in any program, then those of particular programs.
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
class CommandPrefix:
    """The first words of a plain command, such as `git status`, which a lasting permission can name."""

    words: Sequence[str]  # the whole command
    length: int  # how many words an answer of "always" covers
    least: int  # how many words an allow rule must name: `python train.py`, not `python`

    def __str__(self) -> str:
        return shlex.join(self.words[: self.length])

    def is_within(self, rule: Sequence[str]) -> bool:
        return len(rule) >= self.least and list(self.words[: len(rule)]) == list(rule)


def _prefix_of(command: str, folder: Path | None) -> CommandPrefix | None:
    """None unless `command` is one program with plain arguments, none of which it would run."""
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
    return CommandPrefix(words, *found) if found else None


def _lengths(words: Sequence[str]) -> tuple[int, int] | None:
    """The `length` and `least` of a `CommandPrefix`, or None if no prefix is safe to allow."""
    call = Invocation([quoted(word) for word in words], None)
    program, rest = call.program, list(words[1:])
    if (program == "python" and rest[:1] == ["-m"]) or (program in RUNNERS and rest[:1] == ["run"]):
        inner = _lengths(rest[1:]) if 1 < len(rest) < 200 and not rest[1].startswith("-") else None
        return inner and (inner[0] + 2, inner[1] + 2)
    if program in _INTERPRETERS:
        return (2, 2) if rest and (not rest[0].startswith(("-", "+")) or rest == ["--version"]) else None
    if runs_its_arguments(call) or _is_handed_something_to_run(call):
        return None
    if _NO_SUBCOMMAND.fullmatch(program):
        return 1, 1
    length = 3 if _TWO_SUBCOMMANDS.fullmatch(" ".join([program, *rest[:1]])) else 2
    # An option before the subcommand may take a value, which hides the subcommand. Then every word must match.
    return len(words) if any(word.startswith("-") for word in words[:length]) else length, 1


def _is_handed_something_to_run(call: Invocation) -> bool:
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
