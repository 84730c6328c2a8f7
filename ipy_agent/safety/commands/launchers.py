"""Programs that start other programs."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ipy_agent.safety.commands.escapes import escapes_in
from ipy_agent.safety.commands.words import UNKNOWN, Call, literal, located, takes_value

SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh")
# Name: its options that take a value, and how many operands come before the command.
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
RUNNERS = ("uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "pipx", "conda", "mamba", "micromamba")  # with `run`
_RUNNER_OPTIONS = "-n --name -p --prefix --python --with --project --directory --extra --group -e --environment --cwd"
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_EVERYTHING = ("-type", "-mindepth", "-maxdepth", "-depth", "-xdev", "-print", "-print0", "-delete")


def starts_others(call: Call) -> bool:
    """Whether that is the program's whole purpose."""
    return call.program in _WRAPPERS or call.program in ("eval", "trap", "alias")


def started_by(call: Call) -> Iterator[Call | str]:
    """Each is a program with its words, or a text that a shell will read."""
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


def parameters(call: Call) -> dict[str, list[str]]:
    """`$0`, `$1` and so on, in `sh -c TEXT ZERO ONE`."""
    if call.program not in SHELLS:
        return {}
    return {str(number): [word] for number, word in enumerate(_after_options(call.arguments, "-o -O")[1:])}


def printed_by(call: Call) -> str:
    match call.program:
        case "echo" | "printf":
            words = _after_options(call.arguments, "")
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


def _after_options(words: Sequence[str], valued: str) -> Sequence[str]:
    position = 0
    while position < len(words) and words[position].startswith(("-", "+")):
        if words[position] == "--":
            return words[position + 1 :]
        position += 1 + takes_value(words[position], valued)
    return words[position:]


def _shell(call: Call) -> Iterator[str]:
    rest = _after_options(call.arguments, "-o -O +o +O --rcfile --init-file")
    options = replace(call, words=call.words[: len(call.words) - len(rest)])
    if options.has("-c"):
        yield from map(literal, rest[:1])
    elif rest and rest[0] == UNKNOWN:
        yield UNKNOWN
    elif call.stdin is not None and (not rest or options.has("-s") or rest[0] == "/dev/stdin"):
        yield call.stdin


def _wrapped(call: Call) -> Iterator[Call | str]:
    valued, skipped = _WRAPPERS[call.program]
    words = _after_options(call.arguments, valued)[skipped:]
    own = replace(call, words=call.words[: len(call.words) - len(words)])
    words = list(itertools.dropwhile(re.compile(r"\w+=|--$").match, words))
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
        yield Call(_with_input(words, own), folder)
    elif call.program in ("watch", "parallel") or (call.program == "flock" and words[0] in ("-c", "--command")):
        yield _text(words[call.program == "flock" :])
    else:
        yield Call(words, folder, call.stdin)


def _with_input(words: list[str], xargs: Call) -> list[str]:
    items = (xargs.stdin or UNKNOWN).split() or [UNKNOWN]
    for mark in xargs.values("-I --replace") or ["{}"] * xargs.has("-i"):
        return [each for word in words for each in _filled(word, mark, items)]
    return [*words, *items]


def _filled(word: str, mark: str, items: Sequence[str]) -> list[str]:
    return [word.replace(mark, item) for item in items] if mark in word else [word]


def _find(call: Call) -> Iterator[Call]:
    found, arguments = _found(call), iter(call.arguments)
    for argument in arguments:
        if argument == "-delete":
            yield Call(["rm", "-r", "--", *found], call.folder)
        elif argument in _FIND_ACTIONS:
            written = itertools.takewhile(lambda word: word not in (";", "+"), arguments)
            if words := [each for word in written for each in _filled(word, "{}", found)]:
                yield Call(words, call.folder)


def _found(call: Call) -> list[str]:
    """Patterns for what `find` matches at the top of its folders."""
    words = list(itertools.dropwhile(re.compile("-[HLP]$").match, call.arguments))
    roots = list(itertools.takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    tests = list(itertools.takewhile(lambda word: word not in _FIND_ACTIONS, words[len(roots) :]))
    narrowing = [word for word in tests if word.startswith(("-", "!")) and word not in _FIND_EVERYTHING]
    name = UNKNOWN if narrowing else "*"
    if narrowing == ["-name"] and (names := call.values("-name")):
        name = literal(names[0])
    return [f"{root}/{name}" for root in roots or ["."]]


def _python(call: Call) -> Iterator[Call | str]:
    rest = _after_options(call.arguments, "-W -X")
    options = replace(call, words=call.words[: len(call.words) - len(rest)])
    if rest and takes_value(options.words[-1], "-m"):
        yield replace(call, words=rest)
    elif rest and takes_value(options.words[-1], "-c"):
        yield from (escape.command for escape in escapes_in(literal(rest[0])))
    elif call.stdin and (not rest or "-" in options.words):
        yield from (escape.command for escape in escapes_in(call.stdin))


def _git(call: Call) -> Iterator[Call | str]:
    rest = _after_options(call.arguments, "-C -c --git-dir --work-tree")
    for setting in replace(call, words=call.words[: len(call.words) - len(rest)]).values("-c"):
        name, _, value = literal(setting).partition("=")
        if name.lower().startswith("alias."):
            yield value[1:] if value.startswith("!") else f"git {value}"
        elif re.search("(?i)pager|editor|command|fsmonitor|external", name):
            yield value
    match list(rest):
        case ["rebase", *_]:
            yield from map(literal, call.values("-x --exec"))
        case ["submodule", "foreach", *words] | ["bisect", "run", *words]:
            yield _text(_after_options(words, ""))
