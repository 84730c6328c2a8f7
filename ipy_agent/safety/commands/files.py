"""Which files a command visibly touches, and how."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ipy_agent.safety.commands.words import Call, literal, located, matches, quoted
from ipy_agent.safety.paths import resolve

# "name": handed to a program that we know nothing about. "write" loses nothing that was there.
How = Literal["name", "read", "write", "overwrite", "remove"]

_NAMES_ONLY = re.compile(
    r"ls|echo|printf|test|stat|file|du|df|find|tree|basename|dirname|realpath|readlink|which|type|cd|pushd|wc"
    r"|env|xargs|time|timeout|nice|nohup|command|exec|eval"  # What these start is judged by itself.
)
_READERS = re.compile(r"z?cat|tac|head|tail|less|more|nl|od|xxd|hexdump|strings|base64|cut|paste|diff|sort|uniq")
_DESCEND = ("rm", "chmod", "chown", "chgrp")
_SEARCHERS = re.compile(r"[efz]?grep|rg|[gm]?awk|sed|jq")  # Their first operand is no file.
_SEARCH_OPTIONS = "-e --regexp --expression -A -B -C -m -g --glob --include --exclude --exclude-dir"
_OWN_OPTIONS = {"awk": "-F -v", "gawk": "-F -v", "mawk": "-F -v", "rg": "-t -T -r --type", "jq": "--indent"}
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
class Use:
    word: str
    folder: Path | None
    how: How
    recursive: bool = False  # it reaches all that a folder holds

    def paths(self) -> Iterator[tuple[Path, Path]]:
        """Each match as it is named, and where that leads. Removing a link leaves its target alone."""
        for name in matches(self.word, self.folder):
            if named := located(name, self.folder):
                the_link = self.how == "remove" and name.rpartition("/")[2] not in ("", ".", "..")
                yield named, resolve(named.parent) / named.name if the_link else resolve(named)


def uses_of_redirect(operator: str, word: str, folder: Path | None) -> list[Use]:
    if operator.endswith("&") and re.fullmatch(r"\d*-?", word):
        return []
    return [Use(word, folder, "read" if "<" in operator else "write" if ">>" in operator else "overwrite")]


def uses_of(call: Call) -> list[Use]:
    descends = call.program in _DESCEND and call.has("-r -R --recursive")
    return [
        Use(word, call.folder, how, descends or (call.program, how) == ("mv", "remove"))
        for how, words in _touched(call)
        for word in filter(None, words)
    ]


def _touched(call: Call) -> Iterator[tuple[How, list[str]]]:
    program, operands = call.program, call.operands()
    if program in _OUTPUT_OPTIONS:
        options, how = _OUTPUT_OPTIONS[program]
        yield how, [word for word in call.values(options) if word != "-"]
    match program:
        case "rm" | "rmdir" | "unlink":
            yield "remove", operands
        case "truncate" | "shred":
            yield "overwrite", call.operands("-s --size -n --iterations -r --reference")
        case "tee":
            yield "write" if call.has("-a --append") else "overwrite", operands
        case "touch" | "mkdir" | "mkfifo":
            yield "write", call.operands("-m --mode -d --date -t -r --reference")
        case "chmod" | "chown" | "chgrp":
            yield "write", operands[len(operands) > 1 :]
        case "cp" | "mv" | "ln" | "install" | "rsync" | "scp":
            yield from _copied(call)
        case "dd":
            yield "read", [word[3:] for word in operands if word.startswith("if=")]
            yield "overwrite", [word[3:] for word in operands if word.startswith("of=")]
        case "gzip" | "gunzip" | "bzip2" | "bunzip2" | "xz" | "unxz":
            yield "read" if call.has("-c -k -l -t --stdout --keep --list --test") else "remove", operands
        case "tar":
            yield from _archived(call)
        case "git":
            yield from _git(call)
        case "perl" if call.has("-i"):
            yield "overwrite", call.operands("-e -E")
        case "source" | ".":
            yield "name", operands[:1]
        case _ if _SEARCHERS.fullmatch(program):
            files = _searched(call)
            in_place = program == "sed" and call.has("-i --in-place")
            yield "overwrite" if in_place else "read", files
        case _ if _READERS.fullmatch(program):
            yield "read", call.operands("-d" if program in ("cut", "paste") else "-t -o" * (program == "sort"))
        case _ if not _NAMES_ONLY.fullmatch(program):
            yield "name", _named(call)


def _searched(call: Call) -> list[str]:
    arguments = list(call.arguments)
    if call.program == "jq":  # These take a name and a value, and its -e takes nothing.
        pairs = {at + n for at, word in enumerate(arguments) if word in ("--arg", "--argjson") for n in range(3)}
        arguments = [word for at, word in enumerate(arguments) if at not in pairs and word != "-e"]
    elif call.program == "sed":  # On macOS, `-i ''`.
        arguments = list(filter(None, arguments))
    call = Call([call.program, *arguments], call.folder)
    operands = call.operands(f"{_SEARCH_OPTIONS} {_OWN_OPTIONS.get(call.program, '')}")
    return operands[not call.has("-e -f --regexp --expression --file") :]


def _named(call: Call) -> list[str]:
    """Also the file in `--config=FILE` and `-d @FILE`, and not what is named only to leave it out."""
    excluded = call.values("--exclude --ignore")
    words = [re.sub(r"^[\w-]+=@?|^(-\w)?@", "", word) for word in call.arguments]
    return [word for word in words if word not in excluded and "://" not in word]


def _copied(call: Call) -> Iterator[tuple[How, list[str]]]:
    valued = {"rsync": "-e --exclude --include", "scp": "-P -i -o", "install": "-m -o -g -t"}
    sources = call.operands(valued.get(call.program, "-t --target-directory -S"))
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
    if place and _is_folder(place) and not call.has("-T --no-target-directory"):
        for source in sources:
            name = source.rstrip("/").rpartition("/")[2]
            if name in (".", "..", "") or (call.program == "rsync" and source.endswith("/")):
                yield "write", [target]
            else:
                names = [Path(match).name for match in matches(source, call.folder)]
                yield how, [f"{target}/{quoted(name)}" for name in names]
    else:
        yield how, [target]


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  (Path's raises on a name that is too long.)


def _archived(call: Call) -> Iterator[tuple[How, list[str]]]:
    if call.arguments and not call.arguments[0].startswith("-"):  # `tar czf`
        call = Call(["tar", f"-{call.arguments[0]}", *call.arguments[1:]], call.folder)
    if call.has("-x --extract"):
        yield "write", call.values("-C --directory") or ["."]
    elif call.has("-c --create"):
        yield "overwrite", [word for word in call.values("-f --file") if word != "-"]
        yield "read", call.operands("-f --file -C --directory --exclude")


def _git(call: Call) -> Iterator[tuple[How, list[str]]]:
    match call.operands("-C -c -m --message -b --branch --depth"):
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
