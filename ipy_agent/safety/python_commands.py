"""Finding the shell commands in IPython code: `!`, magics such as `%%bash`, and `os.system` or `subprocess` calls."""

import ast
import os
import re
import shlex
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ipy_agent.core import magic_syntax
from ipy_agent.safety.shell_words import UNKNOWN

MAX_DEPTH = 16  # of code inside code, as in `%%time` or `exec("…")`
_SHELL_MAGICS = ("sx", "system", "!")
_SCRIPT_MAGICS = ("bash", "sh", "perl", "ruby", "python", "python2", "python3", "pypy", "cmd", "powershell", "pwsh")
_PROGRAM_MAGICS = re.compile(r"cat|cp|ls|man|mkdir|mv|rm|rmdir|copy|ren|echo|pip|conda|mamba|micromamba|uv")
_LISTING_MAGICS = ("ll", "lf", "lk", "lx", "ldir", "ddir")
_TAKES_TEXT = re.compile(r"os\.(system|popen)|subprocess\.get(status)?output|asyncio\.create_subprocess_shell")
_TAKES_WORDS = re.compile(r"subprocess\.(run|call|check_call|check_output|Popen)|pty\.spawn")
_TAKES_OTHER = re.compile(r"os\.(exec[lv]p?e?|spawn[lv]p?e?|posix_spawnp?|startfile)|asyncio\.create_subprocess_exec")
_MAY_ESCAPE = re.compile(r"get_ipython|subprocess|os\.|^\s*[!%]")
_FIELD = re.compile(r"(?<![${])\{(?!\{)([A-Za-z_][^{},\s]*)\}")  # `{name}` in a `!` command


@dataclass(frozen=True)
class ShellEscape:
    """A shell command that Python code starts.

    Its `kind` is "exact" if the text is all that will run, and "filled in" if Python supplies parts of it.
    "cd" and "writefile" start no shell: they say, as a command, what `%cd` or `%%writefile` does.
    """

    command: str  # empty if Python computes all of it
    kind: Literal["exact", "filled in", "cd", "writefile"] = "exact"


def escapes_in(code: str, depth: int = 0) -> list[ShellEscape]:
    from IPython.core.inputtransformer2 import TransformerManager

    if depth > MAX_DEPTH:
        return [ShellEscape(UNKNOWN, "filled in")]
    try:
        with warnings.catch_warnings(action="ignore"):
            source = TransformerManager().transform_cell(code)
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        lines = code.strip().split("\n")
        if len(lines) == 1:
            return list(_automagic(code, depth))
        # The text may be several cells joined together, and those without the syntax error will still run.
        return [escape for line in lines if _MAY_ESCAPE.search(line) for escape in escapes_in(line.strip(), depth + 1)]
    except (RuntimeError, MemoryError):  # Too many escapes for IPython, or too deep for Python.
        return [ShellEscape(UNKNOWN, "filled in")]
    imported = _imported_names(tree)
    calls = sorted((n for n in ast.walk(tree) if isinstance(n, ast.Call)), key=lambda n: (n.lineno, n.col_offset))
    found = [escape for call in calls for escape in _of_call(call, imported, depth)]
    return found or list(_automagic(code, depth))


def _automagic(code: str, depth: int) -> Iterator[ShellEscape]:
    """In a cell of one line, IPython runs `rm -r data` as `%rm -r data`."""
    if line := re.fullmatch(r"(\w+)[ \t]+(?!(?:[+<>%&|]|in|if|is|and|or|not)\s)([^=,(\s].*)", code.strip()):
        yield from _of_magic(line[1], line[2], None, depth)


def _imported_names(tree: ast.AST) -> dict[str, str]:
    names: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return names


def _of_call(call: ast.Call, imported: dict[str, str], depth: int) -> Iterator[ShellEscape]:
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg in ("args", "cmd", "command"))]
    match call.func:
        case ast.Name(name):
            method, name = "", imported.get(name, name)
        case ast.Attribute(ast.Name(owner), method):
            name = f"{imported.get(owner, owner)}.{method}"
        case ast.Attribute(_, method):
            name = ""
        case _:
            return
    with_shell = any(keyword.arg == "shell" and ast.unparse(keyword.value) == "True" for keyword in call.keywords)
    starts_a_command = with_shell or _TAKES_TEXT.fullmatch(name) or _TAKES_WORDS.fullmatch(name)
    if not given:
        if starts_a_command and call.keywords:  # as in `subprocess.run(**options)`
            yield ShellEscape("", "filled in")
        return
    if starts_a_command:
        command = _command(given[0])
        yield ShellEscape(
            "" if command.startswith(UNKNOWN) else command, "exact" if _is_exact(call, command) else "filled in"
        )
    elif _TAKES_OTHER.fullmatch(name):
        yield ShellEscape("", "filled in")
    elif name == "os.chdir":
        yield ShellEscape(f"cd {shlex.quote(_text(given[0]))}", "cd")
    elif method in ("system", "getoutput", "system_raw", "system_piped"):
        yield _interpolated(_text(given[0]))
    elif method in ("run_line_magic", "run_cell_magic") and len(given) > 1:
        yield from _of_magic(_text(given[0]), _text(given[1]), _text(given[2]) if given[2:] else None, depth)
    elif (method == "run_cell" or name in ("exec", "eval")) and isinstance(given[0], ast.Constant):
        yield from escapes_in(_text(given[0]), depth + 1)


def _writing(path: str, *, appends: bool) -> ShellEscape:
    word = f"~/{shlex.quote(path[2:])}" if path.startswith(("~/", f"~{os.sep}")) else shlex.quote(path)
    return ShellEscape(f": {'>>' if appends else '>'} {word}", "writefile")


def _is_exact(call: ast.Call, command: str) -> bool:
    """Whether `command` is all that will run: no part is computed, and no keyword such as `env` changes it."""
    changing = ("executable", "env", "cwd", "input", None)
    return UNKNOWN not in command and not any(keyword.arg in changing for keyword in call.keywords)


def _of_magic(name: str, line: str, body: str | None, depth: int) -> Iterator[ShellEscape]:
    if name in _SHELL_MAGICS:
        yield _interpolated(f"{line}\n{body or ''}")
    elif name in ("writefile", "file") and body is not None:
        path, appends = re.subn(r"(?<!\S)(-a|--append)(?!\S)", "", line)
        yield _writing(path.strip().strip("\"'"), appends=bool(appends))
    elif name == "sc":
        yield _interpolated(line.partition("=")[2])
    elif name == "alias" and line:
        yield ShellEscape(line.partition(" ")[2], "filled in")
    elif body is not None and (name == "script" or name in _SCRIPT_MAGICS):
        yield _script(line if name == "script" else f"{name} {line}", body)
    elif _PROGRAM_MAGICS.fullmatch(name) or name in _LISTING_MAGICS:
        yield _interpolated(f"{'ls' if name in _LISTING_MAGICS else name} {line}")
    elif name in ("cd", "pushd"):
        yield ShellEscape(_interpolated(f"cd {line}").command, "cd")
    elif name in magic_syntax.WRAPPERS:
        yield from escapes_in(magic_syntax.wrapped_code(name, line), depth + 1)
        yield from escapes_in(body or "", depth + 1)


def _script(line: str, body: str) -> ShellEscape:
    """`%%script PROGRAM`, which feeds the cell's body to the program."""
    program = re.sub(r"--(out|err|proc)[ =]\S+|--(bg|no-raise-error)", "", line).strip()
    if program in ("bash", "sh"):
        return ShellEscape(body)
    if program in ("cmd", "cmd.exe", "powershell", "powershell.exe"):
        return ShellEscape(body, "filled in")
    return ShellEscape(f"{_interpolated(program).command} <<< {shlex.quote(body)}", "filled in")


def _interpolated(command: str) -> ShellEscape:
    """IPython puts Python's values in place of `{name}` and `$name`, even between quotes."""
    known = _FIELD.sub(UNKNOWN, command.replace("{sys.executable}", "python"))
    return ShellEscape(known.strip(), "filled in" if re.search(f"[{{${UNKNOWN}]", command) else "exact")


def _command(node: ast.expr) -> str:
    """The first argument of a `subprocess` call, be it a string or a list of words, as a shell command."""
    match node:
        case ast.List(words) | ast.Tuple(words):
            return " ".join(text if (text := _text(word)) == UNKNOWN else shlex.quote(text) for word in words)
        case ast.Call(ast.Attribute(ast.Name("shlex"), "split"), [text]) | ast.Call(ast.Attribute(text, "split"), []):
            return _text(text)
    return _text(node)


def _text(node: ast.expr) -> str:
    """The string that `node` makes, with UNKNOWN for each part that is computed."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(map(_text, parts))
        case ast.BinOp(left, ast.Add(), right):
            return _text(left) + _text(right)
        case ast.Attribute(ast.Name("sys"), "executable"):
            return "python"
    return UNKNOWN
