"""What common programs do with their arguments: which files they touch, and which other programs they start.

These tables are not meant to be complete. For a program that is not in them, every argument counts as a file that it
may use, which is enough to notice a secret file.
"""

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ipy_agent.safety.paths import resolve
from ipy_agent.safety.python_commands import escapes_in
from ipy_agent.safety.shell_words import UNKNOWN, literal, located, matches, quoted

_VERSION = re.compile(r"(?<=python)[\d.]+$|(?<=pip)[\d.]+$")


@dataclass(frozen=True)
class Invocation:
    """One program with its arguments."""

    words: Sequence[str]
    folder: Path | None  # None after a `cd` to somewhere unknown
    stdin: str | None = None  # the text that is piped or redirected into it, if any

    @property
    def program(self) -> str:
        """The program's name without its folder or version, in lower case (macOS runs `RM` as `rm`)."""
        return _VERSION.sub("", literal(self.words[0]).rpartition("/")[2].lower())

    @property
    def arguments(self) -> Sequence[str]:
        return self.words[1:]

    def operands(self, valued: str = "") -> list[str]:
        """The arguments that are not options. `valued` lists the options that take a value, which is left out too."""
        found, arguments = [], iter(self.arguments)
        for word in arguments:
            if word == "--":
                found += list(arguments)
            elif _takes_value(word, valued):
                next(arguments, None)
            elif not word.startswith("-"):
                found.append(word)
        return found

    def split(self, valued: str = "", operands: int = 0) -> tuple["Invocation", Sequence[str]]:
        """The program with its leading options and that many `operands`, and the words that follow them."""
        rest = _after_options(self.arguments, valued)[operands:]
        return replace(self, words=self.words[: len(self.words) - len(rest)]), rest

    def has(self, options: str) -> bool:
        """Whether one of `options` is given, also in a cluster such as `-rf` or shortened such as `--recur`."""
        given = itertools.takewhile("--".__ne__, self.arguments)
        return any(_is_option(word, option) for word in given for option in options.split())

    def values(self, options: str) -> list[str]:
        """What is given to `options`, as `-o X`, `-so X`, `-oX`, `--output X` or `--output=X`."""
        found = []
        for word, following in itertools.pairwise([*self.arguments, ""]):
            if _takes_value(word, options):
                found.append(following)
                continue
            for option in options.split():
                if word.startswith(prefix := option if len(option) == 2 else f"{option}="):
                    found.append(word.removeprefix(prefix))
        return [value for value in found if value]


def _after_options(words: Sequence[str], valued: str = "") -> Sequence[str]:
    position = 0
    while position < len(words) and words[position].startswith(("-", "+")):
        if words[position] == "--":
            return words[position + 1 :]
        position += 1 + _takes_value(words[position], valued)
    return words[position:]


def _takes_value(word: str, options: str) -> bool:
    """Whether `word` is one of `options`, or a cluster that ends in one, so that the next word is its value."""
    names = options.split()
    if word in names:
        return True
    return bool(re.fullmatch("-[A-Za-z0]+", word)) and f"-{word[-1]}" in names and word[:2] not in names


def _is_option(word: str, option: str) -> bool:
    if option.startswith("--"):
        return word.startswith("--") and option.startswith(word.partition("=")[0])
    if len(option) > 2:
        return word == option
    cluster = re.match(r"-(\w+)", word)
    return cluster is not None and option[1:] in cluster[1]


# The files that a program touches

# "name" is any argument of a program that is not listed here. "write" adds, and loses nothing that was there.
How = Literal["name", "read", "write", "overwrite", "remove"]

_OPENS_NO_FILE = re.compile(
    r"ls|echo|printf|test|stat|file|du|df|find|tree|basename|dirname|realpath|readlink|which|type|cd|pushd|wc|eval"
)
_READERS = re.compile(r"z?cat|tac|head|tail|less|more|nl|od|xxd|hexdump|strings|base64|cut|paste|diff|sort|uniq")
_RECURSIVE = ("rm", "chmod", "chown", "chgrp")  # with -r
_SEARCHERS = re.compile(r"[efz]?grep|rg|[gm]?awk|sed|jq")  # Their first operand is a pattern or script, not a file.
_SEARCH_OPTIONS = "-e --regexp --expression -A -B -C -m -g --glob --include --exclude --exclude-dir"
_VALUED_OPTIONS = {  # options whose value is not an operand
    **dict.fromkeys(["awk", "gawk", "mawk"], "-F -v"),
    **dict.fromkeys(["cut", "paste"], "-d"),
    **dict.fromkeys(["truncate", "shred"], "-s --size -n --iterations -r --reference"),
    **dict.fromkeys(["touch", "mkdir", "mkfifo"], "-m --mode -d --date -t -r --reference"),
    **dict.fromkeys(["cp", "mv", "ln"], "-t --target-directory -S"),
    "install": "-m -o -g -t",
    "rsync": "-e --exclude --include",
    "scp": "-P -i -o",
    "sort": "-t -o",
    "rg": "-t -T -r --type",
    "jq": "--indent",
    "perl": "-e -E",
    "tar": "-f --file -C --directory --exclude",
    "git": "-C -c -m --message -b --branch --depth",
}
_OUTPUT_OPTIONS: dict[str, tuple[str, How]] = {
    "curl": ("-o --output", "overwrite"),
    "wget": ("-O --output-document -P --directory-prefix", "overwrite"),
    "sort": ("-o --output", "overwrite"),
    "git": ("--output", "overwrite"),
    "unzip": ("-d", "write"),
    "pip": ("-t --target", "write"),
    "find": ("-fprint -fprintf -fls", "overwrite"),
}
_GIT_SETTINGS_THAT_RUN = re.compile(r"(?i)^(alias|filter|include)|pager|editor|command|fsmonitor|hooks|helper|external")


@dataclass(frozen=True)
class FileUse:
    """What a command does to the file or files that one word names."""

    word: str
    folder: Path | None
    how: How
    recursive: bool = False  # whether it reaches everything inside a folder

    def paths(self) -> Iterator[tuple[Path, Path]]:
        """Each file as it is named, and with links resolved. Removing a link does not touch the link's target."""
        for name in matches(self.word, self.folder):
            if named := located(name, self.folder):
                the_link = self.how == "remove" and name.rpartition("/")[2] not in ("", ".", "..")
                yield named, resolve(named.parent) / named.name if the_link else resolve(named)


def uses_of_redirect(operator: str, word: str, folder: Path | None) -> list[FileUse]:
    if operator.endswith("&") and re.fullmatch(r"\d*-?", word):  # such as `2>&1`
        return []
    return [FileUse(word, folder, "read" if "<" in operator else "write" if ">>" in operator else "overwrite")]


def uses_of(call: Invocation) -> list[FileUse]:
    descends = call.program in _RECURSIVE and call.has("-r -R --recursive")
    return [
        FileUse(word, call.folder, how, descends or (call.program, how) == ("mv", "remove"))
        for how, words in _touched(call)
        for word in filter(None, words)
    ]


def _touched(call: Invocation) -> Iterator[tuple[How, list[str]]]:
    """The words of `call` that name files, grouped by what the program does to them."""
    program = call.program
    operands = call.operands(_VALUED_OPTIONS.get(program, ""))
    if program in _OUTPUT_OPTIONS:
        options, how = _OUTPUT_OPTIONS[program]
        yield how, [word for word in call.values(options) if word != "-"]
    match program:
        case "rm" | "rmdir" | "unlink":
            yield "remove", operands
        case "truncate" | "shred":
            yield "overwrite", operands
        case "tee":
            yield "write" if call.has("-a --append") else "overwrite", operands
        case "touch" | "mkdir" | "mkfifo":
            yield "write", operands
        case "chmod" | "chown" | "chgrp":
            yield "write", operands[1:] or operands  # The first is the mode or owner.
        case "cp" | "mv" | "ln" | "install" | "rsync" | "scp":
            yield from _copied(call, operands)
        case "dd":
            yield "read", [word[3:] for word in operands if word.startswith("if=")]
            yield "overwrite", [word[3:] for word in operands if word.startswith("of=")]
        case "gzip" | "gunzip" | "bzip2" | "bunzip2" | "xz" | "unxz":
            yield "read" if call.has("-c -k -l -t --stdout --keep --list --test") else "remove", operands
        case "tar":
            yield from _archived(call)
        case "git":
            yield from _git_files(call, operands)
        case "perl" if call.has("-i"):
            yield "overwrite", operands
        case "source" | ".":
            yield "name", operands[:1]
        case _ if _SEARCHERS.fullmatch(program):
            in_place = program == "sed" and call.has("-i --in-place")
            yield "overwrite" if in_place else "read", _searched(call)
        case _ if _READERS.fullmatch(program):
            yield "read", operands
        case _ if program in _WRAPPERS:
            # The wrapped command is judged by itself. Its first word may be the value of an option that is not listed.
            wrapper, wrapped = call.split(*_WRAPPERS[program])
            yield "name", _named(replace(wrapper, words=[*wrapper.words, *wrapped[:1]]))
        case _ if not _OPENS_NO_FILE.fullmatch(program):
            yield "name", _named(call)


def _searched(call: Invocation) -> list[str]:
    arguments = list(call.arguments)
    if call.program == "jq":  # Its --arg takes two values, and its -e takes none.
        pairs = {at + n for at, word in enumerate(arguments) if word in ("--arg", "--argjson") for n in range(3)}
        arguments = [word for at, word in enumerate(arguments) if at not in pairs and word != "-e"]
    elif call.program == "sed":  # macOS needs an empty argument, as in `-i ''`.
        arguments = list(filter(None, arguments))
    call = Invocation([call.program, *arguments], call.folder)
    operands = call.operands(f"{_SEARCH_OPTIONS} {_VALUED_OPTIONS.get(call.program, '')}")
    return operands if call.has("-e -f --regexp --expression --file") else operands[1:]


def _named(call: Invocation) -> list[str]:
    """The arguments that may be files, with the FILE of `--config=FILE` and `-d @FILE`, but not of `--exclude FILE`."""
    excluded = call.values("--exclude --ignore")
    words = [re.sub(r"^[\w-]+=@?|^(-\w)?@", "", word) for word in call.arguments]
    return [word for word in words if word not in excluded and "://" not in word]


def _copied(call: Invocation, operands: list[str]) -> Iterator[tuple[How, list[str]]]:
    sources = list(operands)
    into = [] if call.program in ("rsync", "scp") else call.values("-t --target-directory")
    if not into and len(sources) < 2:
        yield "write" if call.program == "install" else "name", sources
        return
    target = into[0] if into else sources.pop()
    yield "name" if call.program == "ln" else "read", sources
    if call.program == "mv":
        yield "remove", sources
    place = located(literal(target), call.folder)
    if call.program == "rsync" and any(word.startswith("--del") for word in call.arguments):
        yield "remove", [f"{target}/*" for source in sources if source.endswith("/")]
    how: How = "write" if call.program == "ln" and not call.has("-f --force") else "overwrite"
    is_folder = place and os.path.isdir(place)  # noqa: PTH112  (Path.is_dir raises on a name that is too long.)
    if is_folder and not call.has("-T --no-target-directory"):
        for source in sources:
            name = source.rstrip("/").rpartition("/")[2]
            if name in (".", "..", "") or (call.program == "rsync" and source.endswith("/")):
                yield "write", [target]
            else:
                names = [Path(match).name for match in matches(source, call.folder)]
                yield how, [f"{target}/{quoted(name)}" for name in names]
    else:
        yield how, [target]


def _archived(call: Invocation) -> Iterator[tuple[How, list[str]]]:
    if call.arguments and not call.arguments[0].startswith("-"):  # `tar czf`
        call = Invocation(["tar", f"-{call.arguments[0]}", *call.arguments[1:]], call.folder)
    if call.has("-x --extract"):
        yield "write", call.values("-C --directory") or ["."]
    elif call.has("-c --create"):
        yield "overwrite", [word for word in call.values("-f --file") if word != "-"]
        yield "read", call.operands(_VALUED_OPTIONS["tar"])


def _git_files(call: Invocation, operands: list[str]) -> Iterator[tuple[How, list[str]]]:
    match operands:
        case ["config", _, _, *_] if call.has("--global --system"):
            yield "write", [quoted(str(Path.home() / ".gitconfig"))]
        case ["config", name, _, *_] if _GIT_SETTINGS_THAT_RUN.search(name):
            yield "write", [".git/config"]
        case ["clone", _, target] | ["init", target] | ["worktree", "add", target, *_]:
            yield "write", [target]
        case ["rm", *files] if not call.has("--cached"):
            yield "remove", files
        case ["restore", *files] if not call.has("--staged -S"):
            yield "overwrite", files
        case ["clean", *files] if call.has("-f --force") and not call.has("-n --dry-run"):
            yield "overwrite", files or ["."]
        case ["reset", *_] if call.has("--hard"):
            yield "overwrite", ["."]
        case ["checkout", *_, "."]:
            yield "overwrite", ["."]
        case ["checkout", *_] if "--" in call.arguments:
            yield "overwrite", list(call.arguments[call.arguments.index("--") + 1 :])
        case [subcommand, *files] if subcommand not in ("rm", "check-ignore", "ls-files", "status"):
            yield "name", [word.rpartition(":")[2] for word in files if "://" not in word]


# The programs that a program starts

SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh")
_SHELL_OPTIONS = "-o -O +o +O --rcfile --init-file"
# Programs that run their arguments. For each: its options that take a value, and how many operands precede the command.
_WRAPPERS = {
    **dict.fromkeys(["command", "builtin", "nohup", "setsid", "busybox", "coproc", "unbuffer", "caffeinate"], ("", 0)),
    **dict.fromkeys(["!", "{", "do", "then", "else"], ("", 0)),  # After `time`, the grammar takes these for programs.
    **dict.fromkeys(["npx", "uvx"], ("-p --package --from --with --python", 0)),
    "env": ("-u --unset -C --chdir -S --split-string", 0),
    "exec": ("-a", 0),
    "time": ("-f --format -o --output", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n --class --classdata", 0),
    "stdbuf": ("-i -o -e", 0),
    "strace": ("-o -e -p -s", 0),
    "timeout": ("-s --signal -k --kill-after", 1),
    "taskset": ("", 1),
    "chrt": ("", 1),
    "flock": ("-w --timeout -E", 1),
    "watch": ("-n --interval", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
    "parallel": ("-j --jobs -n -N", 0),
}
RUNNERS = ("uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "pipx", "conda", "mamba", "micromamba")  # as `uv run`
_RUNNER_OPTIONS = "-n --name -p --prefix --python --with --project --directory --extra --group -e --environment --cwd"
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
# These arguments of `find` still let it match about everything.
_FIND_EVERYTHING = ("-type", "-mindepth", "-maxdepth", "-depth", "-xdev", "-print", "-print0", "-delete")


def runs_its_arguments(call: Invocation) -> bool:
    return call.program in _WRAPPERS or call.program in ("eval", "trap", "alias")


def started_by(call: Invocation) -> Iterator[Invocation | str]:
    """What `call` starts: each a program with its arguments, or a text that a shell will parse."""
    program, arguments = call.program, call.arguments
    if program in SHELLS:
        yield from _shell(call)
    elif program == "eval":
        yield _text(arguments)
    elif program == "trap":
        yield from map(literal, call.operands()[:1])
    elif program == "alias":
        yield from (literal(word).partition("=")[2] for word in arguments)
    elif program in ("source", ".") and arguments and arguments[0] in (UNKNOWN, "/dev/stdin"):
        yield call.stdin or UNKNOWN
    elif program == "find":
        yield from _find(call)
    elif program == "python":
        yield from _python(call)
    elif program == "git":
        yield from _git(call)
    elif program in RUNNERS and "run" in call.operands(_RUNNER_OPTIONS)[:1]:
        if words := _after_options(arguments[arguments.index("run") + 1 :], _RUNNER_OPTIONS):
            yield replace(call, words=words)
    elif program in _WRAPPERS:
        yield from _wrapped(call)
    elif program == "script":
        yield from map(literal, call.values("-c --command"))


def script_parameters(call: Invocation) -> dict[str, list[str]]:
    """`$0`, `$1` and so on, in `sh -c TEXT ZERO ONE`."""
    if call.program not in SHELLS:
        return {}
    return {str(number): [word] for number, word in enumerate(_after_options(call.arguments, _SHELL_OPTIONS)[1:])}


def printed_by(call: Invocation) -> str:
    """What the program prints, for the few whose output can be told from their arguments."""
    match call.program:
        case "echo" | "printf":
            words = _after_options(call.arguments)
            if call.program == "printf" and len(words) > 1:
                return _text(words[1:]) if re.fullmatch(r"%s(\\[n0])?", words[0]) else UNKNOWN
            return _text(words).replace("\\n", "\n")
        case "cat" if not call.arguments:
            return call.stdin or UNKNOWN
        case "pwd":
            return str(call.folder or UNKNOWN)
        case "which" | "command" if call.operands() and (call.program == "which" or call.has("-v")):
            return literal(call.operands()[0])
        case "find" if not call.has(" ".join(_FIND_ACTIONS)):
            return "\n".join(_found(call))
    return UNKNOWN


def _text(words: Sequence[str]) -> str:
    return " ".join(map(literal, words))


def _shell(call: Invocation) -> Iterator[str]:
    options, rest = call.split(_SHELL_OPTIONS)
    if options.has("-c"):
        yield from map(literal, rest[:1])
    elif rest and rest[0] == UNKNOWN:
        yield UNKNOWN
    elif call.stdin is not None and (not rest or options.has("-s") or rest[0] == "/dev/stdin"):
        yield call.stdin


def _wrapped(call: Invocation) -> Iterator[Invocation | str]:
    own, rest = call.split(*_WRAPPERS[call.program])
    words = list(itertools.dropwhile(re.compile(r"\w+=|--$").match, rest))
    folder = call.folder
    if call.program == "env":
        for name in own.values("-C --chdir"):
            folder = located(literal(name), folder)
        for text in own.values("-S --split-string"):
            yield f"{literal(text)} {shlex.join(map(literal, words))}"
            return
    if not words or (call.program == "command" and own.has("-v -V")):
        return
    if call.program == "xargs":
        yield Invocation(_with_input(words, own), folder)
    elif call.program in ("watch", "parallel"):
        yield _text(words)
    elif call.program == "flock" and words[0] in ("-c", "--command"):
        yield _text(words[1:])
    else:
        yield Invocation(words, folder, call.stdin)


def _with_input(words: list[str], xargs: Invocation) -> list[str]:
    """The command that xargs runs: `words`, with its input added or put in place of the `-I` mark."""
    items = (xargs.stdin or UNKNOWN).split() or [UNKNOWN]
    marks = xargs.values("-I --replace") or (["{}"] if xargs.has("-i") else [])
    return _filled(words, marks[0], items) if marks else [*words, *items]


def _filled(words: Iterable[str], mark: str, items: Sequence[str]) -> list[str]:
    """`words`, where each that holds `mark` is repeated for every item."""
    return [word.replace(mark, item) for word in words for item in (items if mark in word else [mark])]


def _find(call: Invocation) -> Iterator[Invocation]:
    found, arguments = _found(call), iter(call.arguments)
    for argument in arguments:
        if argument == "-delete":
            yield Invocation(["rm", "-r", "--", *found], call.folder)
        elif argument in _FIND_ACTIONS:
            written = itertools.takewhile(lambda word: word not in (";", "+"), arguments)
            if words := _filled(written, "{}", found):
                yield Invocation(words, call.folder)


def _found(call: Invocation) -> list[str]:
    """Glob patterns for what `find` matches directly inside its starting folders."""
    words = list(itertools.dropwhile(re.compile("-[HLP]$").match, call.arguments))
    roots = list(itertools.takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    tests = list(itertools.takewhile(lambda word: word not in _FIND_ACTIONS, words[len(roots) :]))
    narrowing = [word for word in tests if word.startswith(("-", "!")) and word not in _FIND_EVERYTHING]
    name = UNKNOWN if narrowing else "*"
    if narrowing == ["-name"] and (names := call.values("-name")):
        name = literal(names[0])
    return [f"{root}/{name}" for root in roots or ["."]]


def _python(call: Invocation) -> Iterator[Invocation | str]:
    options, rest = call.split("-W -X")
    if rest and _takes_value(options.words[-1], "-m"):
        yield replace(call, words=rest)
    elif rest and _takes_value(options.words[-1], "-c"):
        yield from (escape.command for escape in escapes_in(literal(rest[0])))
    elif call.stdin and (not rest or "-" in options.words):
        yield from (escape.command for escape in escapes_in(call.stdin))


def _git(call: Invocation) -> Iterator[Invocation | str]:
    options, rest = call.split("-C -c --git-dir --work-tree")
    for setting in options.values("-c"):
        name, _, value = literal(setting).partition("=")
        if name.lower().startswith("alias.") and not value.startswith("!"):
            yield f"git {value}"
        elif _GIT_SETTINGS_THAT_RUN.search(name):
            yield value.removeprefix("!")
    match list(rest):
        case ["rebase", *_]:
            yield from map(literal, call.values("-x --exec"))
        case ["submodule", "foreach", *words] | ["bisect", "run", *words]:
            yield _text(_after_options(words))
