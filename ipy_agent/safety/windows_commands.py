"""A rough reading of commands for cmd.exe and PowerShell, which is enough to refuse some, but never to allow one."""

import ntpath
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ipy_agent.safety.shell_programs import Invocation, started_by
from ipy_agent.safety.shell_words import literal, quoted

_MAX_CALLS = 2_000
_MAX_DEPTH = 4  # of commands inside commands
_MAX_WORDS = 100  # that are read of a command which starts another
_REDIRECT = r"""\d?[<>]{1,2}(?:&\d|[ \t]*(?:"[^"\n]*"|[^\s&|<>()"])+)"""
_WORD = r"""(?:"[^"\n]*"?|\$\{\w+\}|[^\s&|;,(){}<>"])*"""
_TOKEN = re.compile(rf"<<<|{_REDIRECT}|(?P<end>[&|;(){{}}\n])|(?P<word>{_WORD})")
_SWITCHES = re.compile(r"([a-z.]*)((?:/[a-z?](?::[^/]*)?)+)")  # `/s`, `/s/q` or `rd/s/q`
_SAME_PROGRAM = {"rmdir": "rd", "erase": "del", "py": "python", "pythonw": "python"}
# Where the inner command begins differs from one of these to the next, so every word is tried.
_STARTS_ANOTHER = ("cmd", "call", "start", "if", "else", "for", "do", "powershell", "pwsh", "wsl", "start-process")

_REMOVERS = ("rd", "del", "rm", "ri", "remove-item")
_HOME = re.compile(r"^(~|%userprofile%|(%homedrive%)?%homepath%|\$home|\$\{home\}|\$env:userprofile)(?=[\\/]|$)")
_VITAL = re.compile(
    r"([a-z]:|%systemdrive%)?(\\(windows(\\system32)?|program files( \(x86\))?|programdata|users(\\[^\\*?]+)?)?)?"
    r"|(%|\$env:)(systemroot|windir|programfiles|programdata)%?"
)
_HARMS = {
    "run with another user's rights": ("runas", "sudo", "gsudo"),
    "stop or restart the machine": ("shutdown", "stop-computer", "restart-computer"),
    "format or partition a disk": ("diskpart", "format-volume", "clear-disk"),
}


def calls_in(command: str) -> list[Invocation]:
    """Every call that `command` may make, in lower case. A switch such as `/s` is spelt as the option `--s`."""
    # Single quotes are quotes to PowerShell, but ordinary characters to cmd.exe.
    readings = dict.fromkeys([command.lower(), command.lower().replace("'", '"')])
    return [call for reading in readings for call in islice(_calls_in(reading, 0), _MAX_CALLS)]


def _calls_in(command: str, depth: int) -> Iterator[Invocation]:
    words: list[str] = []
    for token in _TOKEN.finditer(re.sub(r"[\^`](\r?\n)?", "", command) + "\n"):
        if word := (token["word"] or "").replace('"', ""):
            words.append(word)
        elif token["end"] and words:
            yield from _calls_of(words, depth)
            words = []


def _calls_of(words: Sequence[str], depth: int) -> Iterator[Invocation]:
    yield (call := _invocation(words))
    if depth == _MAX_DEPTH:
        return
    words = words[:_MAX_WORDS]
    if call.program in _STARTS_ANOTHER:
        for position, word in enumerate(words[1:], 1):
            if _invocation(words[position : position + 1]).program not in _STARTS_ANOTHER:
                yield from _calls_of(words[position:], depth + 1)
            if re.search(r"[\s&|;]", word):
                yield from _calls_in(word, depth + 1)
    for started in started_by(call):
        if isinstance(started, str):
            yield from _calls_in(started, depth + 1)
        else:
            yield from _calls_of([literal(word) for word in started.words[:_MAX_WORDS]], depth + 1)


def _invocation(words: Sequence[str]) -> Invocation:
    spelt: list[str] = []
    for position, word in enumerate(words):
        found = _SWITCHES.fullmatch(word := word if position else word.lstrip("@"))
        if found and bool(found[1]) == (position == 0):
            spelt += filter(None, [found[1], *(f"--{switch}" for switch in found[2].split("/")[1:])])
        else:
            spelt.append(word)
    program = re.sub(r"\.(exe|com|bat|cmd)$", "", re.split(r"[\\/]", spelt[0])[-1])
    return Invocation([quoted(word) for word in (_SAME_PROGRAM.get(program, program), *spelt[1:])], None)


def grave_harm(calls: Sequence[Invocation]) -> str:
    """The harm that `calls` would do to the machine, completing "it would …", or "" if none is seen."""
    moves = any(call.program in ("cd", "chdir", "pushd", "set-location") for call in calls)
    for call in calls:
        operands = [literal(word) for word in call.operands()]
        if call.program == "format" and any(re.fullmatch(r"[a-z]:\\?", word) for word in operands):
            return "format or partition a disk"
        if harm := next((harm for harm, programs in _HARMS.items() if call.program in programs), ""):
            return harm
        for word in operands if call.program in _REMOVERS else ():
            if _is_vital(word, "" if moves else str(Path.cwd())):
                return f"remove all of {word}"
    return ""


def _is_vital(word: str, folder: str) -> bool:
    """Whether `word` is a drive, a system folder, a home folder or one above it, or everything in one of those."""
    home = ntpath.normcase(Path.home())
    named = re.sub(r"(?<![^\\/])\*(\.\*)?$", ".", _HOME.sub(lambda _: home, word))
    is_relative = not re.match(r"[%$]|[a-z]:", named)
    path = ntpath.normcase(ntpath.normpath(ntpath.join(folder, named) if is_relative else named))
    return bool(_VITAL.fullmatch(path)) or f"{home}\\".startswith(f"{path}\\")
