"""Parsing a shell command, to find every program that it starts and every file that it touches. Nothing is run.

The grammar is tree-sitter's for Bash. Where it is known to read a command differently from Bash, the command is
either corrected before parsing or reported as one that could not be checked.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ipy_agent.safety.paths import resolve
from ipy_agent.safety.python_commands import ShellEscape, escapes_in
from ipy_agent.safety.shell_programs import (
    FileUse,
    Invocation,
    printed_by,
    script_parameters,
    started_by,
    uses_of,
    uses_of_redirect,
)
from ipy_agent.safety.shell_words import UNKNOWN, Expander, Unreadable, is_wild, literal, located, matches, text_of

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_LENGTH = 130_000  # about the most that Linux passes to `bash -c`
MAX_DEPTH = 24  # of commands inside commands
MAX_CALLS = 5_000
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_WORDS = ("word", "string", "concatenation", "expansion", "command_substitution", "process_substitution")


def commands_in(command: str, code: str, folder: Path | None = None) -> ParsedCommands:
    """What the shell `command`, and the commands in the Python `code`, visibly do when they start in `folder`."""
    escapes = [ShellEscape(command)] if command else []
    escapes += escapes_in(code) if code else []
    parsed = ParsedCommands()
    if escapes:  # The current folder may have been deleted, which must not stop code that starts no command.
        folder = folder or Path.cwd()
    for escape in escapes:
        # On Windows the guard does not rely on this reading, but undo does, to learn which files a command names.
        text = re.sub(r"(?<!\\)\\(?!\\)", "/", escape.command) if os.name == "nt" else escape.command
        last_folder = parsed.read(text, folder)
        if escape.kind == "cd":
            folder = last_folder
        elif escape.kind != "writefile":
            parsed.commands.append((escape, folder))
    return parsed


@dataclass
class ParsedCommands:
    """What the commands that have been read would do."""

    commands: list[tuple[ShellEscape, Path | None]] = field(default_factory=list)  # each with its starting folder
    calls: list[Invocation] = field(default_factory=list)
    uses: list[FileUse] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why a part could not be checked; each completes "because …"
    fork_bomb: bool = False
    _depth: int = 0

    def read(self, command: str, folder: Path | None) -> Path | None:
        """Record what `command` does, and return the folder in which it ends."""
        shell = Expander(self._script, folder)
        try:
            self._script(command, shell)
        except Unreadable as reason:
            self.doubts.append(str(reason))
        except RecursionError:
            self.doubts.append("it is too long or nests too deeply")
        return shell.folder

    def _script(self, command: str, shell: Expander) -> str:
        if len(command) > MAX_LENGTH:
            self.doubts.append(f"it has over {MAX_LENGTH:,} characters")
            return UNKNOWN
        root, is_reliable = _parse(command)
        if not is_reliable:
            self.doubts.append("its syntax is faulty or unusual")
        with self._deeper():
            return self._visit(root, shell)

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH or len(self.calls) > MAX_CALLS:
            raise Unreadable(f"it nests over {MAX_DEPTH} levels deep, or holds over {MAX_CALLS:,} commands")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _visit(self, node: Node, shell: Expander, stdin: str | None = None, redirects: Sequence[Node] = ()) -> str:
        """Record what `node` does. Returns what it prints, as far as that is known, since a pipe may run it."""
        try:
            return self._statement(node, shell, stdin, redirects)
        except Unreadable as reason:
            self.doubts.append(str(reason))
            return UNKNOWN

    def _statement(self, node: Node, shell: Expander, stdin: str | None, redirects: Sequence[Node]) -> str:
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "command":
                return self._command(parts, shell, stdin, redirects)
            case "redirected_statement" if parts and parts[0].type not in _REDIRECTS:
                return self._visit(parts[0], shell, stdin, [*parts[1:], *redirects])
            case "list" | "pipeline" | "negated_command" if parts:
                # The grammar attaches the last command's redirections to the whole chain.
                piped = node.type == "pipeline"
                for part in parts[:-1]:
                    output = self._visit(part, shell.subshell() if piped else shell, stdin)
                    stdin = output if piped else stdin
                output = self._visit(parts[-1], shell.subshell() if piped else shell, stdin, redirects)
                return output if piped else UNKNOWN
            case "variable_assignment":
                self._assign(node, shell)
                return ""
            case "for_statement":
                values = [word for value in node.children_by_field_name("value") for word in shell.words([value])]
                shell.variables[text_of(parts[0])] = values or [UNKNOWN]
                parts = parts[-1:]
            case "function_definition":
                name = re.escape(text_of(parts[0]))
                self.fork_bomb |= bool(re.search(rf"(?<![\w-]){name}\s*\|\s*{name}\s*&(?!&)", text_of(node)))
                shell = shell.subshell()
            case "subshell":
                shell = shell.subshell()
            case kind if kind in _REDIRECTS:
                return self._command([], shell, stdin, [node, *redirects])
            case kind if kind in _WORDS:
                shell.words([node])
                parts = []
        if redirects:
            stdin = self._command([], shell, stdin, redirects)
        outputs = [self._visit(part, shell, stdin) for part in parts]
        return outputs[0] if len(outputs) == 1 else UNKNOWN

    def _assign(self, node: Node, shell: Expander) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        words = shell.words([value]) if value else []
        if name:
            shell.note_substitutions(text_of(name))
            shell.variables[text_of(name)] = [UNKNOWN if node.children[1].type == "+=" else " ".join(words)]

    def _command(self, parts: list[Node], shell: Expander, stdin: str | None, redirects: Sequence[Node]) -> str:
        inside = shell.subshell()  # `X=1 command` sets X for that command alone.
        written: list[Node] = []
        following: list[Node] = []
        waiting = [*parts, *redirects]
        while waiting:
            part = waiting.pop(0)
            if part.type == "variable_assignment":
                self._assign(part, inside)
            elif part.type == "file_redirect":
                written += self._redirect(part, shell)
            elif part.type == "herestring_redirect":
                stdin = " ".join(map(literal, shell.words(part.named_children[-1:] or [part])))
            elif part.type == "heredoc_redirect":
                # The grammar keeps the rest of the line inside the here-document.
                stdin = _here_document(part, shell)
                waiting += part.children_by_field_name("redirect") + part.children_by_field_name("argument")
                following += [child for child in part.named_children if child.type == "pipeline"]
                following += part.children_by_field_name("right")
            else:
                written.append(part)
        words = [word for group in _adjacent(written) for word in shell.words(group)]
        output = self._call(Invocation(words, shell.folder, stdin), shell, inside) if words else stdin or UNKNOWN
        for statement in following:
            output = self._visit(statement, shell, output if statement.type == "pipeline" else None)
        return output

    def _redirect(self, node: Node, shell: Expander) -> list[Node]:
        """Record the file. Returns the arguments that follow it, which the grammar mistakes for more files."""
        operator = next((child.type for child in node.children if not child.is_named), "")
        groups = _adjacent(node.children_by_field_name("destination"))
        if groups and not operator.endswith("-"):
            for word in shell.words(groups.pop(0)):
                self.uses += uses_of_redirect(operator, word, shell.folder)
        return [part for group in groups for part in group]

    def _call(self, call: Invocation, shell: Expander, inside: Expander) -> str:
        """Record one program, and those that it starts. `inside` also has the variables set for this call alone."""
        if is_wild(call.words[0]):
            call = Invocation([*matches(call.words[0], call.folder), *call.arguments], call.folder, call.stdin)
        if UNKNOWN in call.program:
            self.doubts.append("what it runs is only known once it runs")
        self.calls.append(call)
        self.uses += uses_of(call)
        _change_state(call, shell)
        with self._deeper():
            for started in started_by(call):
                same_shell = call.program in ("eval", "command", "builtin", "time")
                inner = shell if same_shell else inside.subshell()
                if isinstance(started, Invocation):
                    self._call(started, inner, inside)
                else:
                    inner.folder = call.folder
                    inner.variables |= script_parameters(call)
                    self._script(started, inner)
        return printed_by(call)


def _change_state(call: Invocation, shell: Expander) -> None:
    """Apply the built-in commands that change the shell's folder or variables."""
    if call.program == "read":
        shell.variables |= {name: [UNKNOWN] for name in call.operands()}
    elif call.program in ("cd", "pushd", "popd"):
        back = call.program == "popd" or "-" in call.arguments
        words = shell.variables.get("OLDPWD", [UNKNOWN]) if back else call.operands() or [str(Path.home())]
        target = located(matches(words[0], call.folder)[0], call.folder)
        shell.variables["OLDPWD"] = [str(call.folder or UNKNOWN)]
        shell.folder = target and resolve(target)


def _here_document(node: Node, shell: Expander) -> str:
    texts = {child.type: text_of(child) for child in node.children}
    body = texts.get("heredoc_body", "")
    if not re.search(r"""['"\\]""", texts.get("heredoc_start", "")):
        shell.note_substitutions(body)
    return body


def _adjacent(parts: Sequence[Node]) -> list[list[Node]]:
    """Group the parts that make one word. The grammar splits some words, as at a backslash that ends a line."""
    groups: list[list[Node]] = []
    for part in parts:
        if groups and _gap(groups[-1][-1], part) in (b"", b"\\\n"):
            if groups[-1][-1].type == "$" and part.type == "string":
                groups[-1].pop()
            groups[-1].append(part)
        else:
            groups.append([part])
    return groups


def _gap(left: Node, right: Node) -> bytes | None:
    """The source between two nodes, if it is short enough to be nothing or an escaped line end."""
    width, parent = right.start_byte - left.end_byte, right.parent
    if width not in (0, 2) or parent is None or parent.start_byte > left.end_byte:
        return None
    return (parent.text or b"")[left.end_byte - parent.start_byte :][:width]


# The grammar, and where it disagrees with Bash

# Bash takes these characters as part of a word. The grammar takes them as spaces, so a `#` after one hides the rest.
_FALSE_SPACE = re.compile(r"[\x00-\x08\x0b-\x1f]")
_TRUE_SPACE = re.compile(rb"(?:[ \t\n]|\\\n)*")
_HOLDS_TEXT = ("string", "heredoc_body", "heredoc_redirect", "expansion")


@functools.cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _parse(command: str) -> tuple[Node, bool]:
    """The syntax tree, and whether Bash is sure to read the command the same way."""
    from tree_sitter import Parser

    parser = Parser(_bash())
    source = command.encode("utf-8", "replace")
    root = parser.parse(source).root_node
    if cuts := sorted(cut for node in _nodes(root) for cut in _places_to_correct(node, source)):
        source = b"''".join(source[a:b] for a, b in zip([0, *cuts], [*cuts, len(source)], strict=True))
        root = parser.parse(source).root_node
    is_misread = root.has_error or _FALSE_SPACE.search(command) or any(_is_misread(n, source) for n in _nodes(root))
    return root, not is_misread and bool(_TRUE_SPACE.fullmatch(source[: root.start_byte] + source[root.end_byte :]))


def _nodes(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.children[::-1]


def _places_to_correct(node: Node, source: bytes) -> Iterator[int]:
    """Positions at which inserting `''`, which Bash ignores, makes the grammar read the command correctly."""
    if node.type == "word" and re.match(r"\n\s*\\", text_of(node)):
        # The grammar joins a line that starts with a backslash to the line before.
        yield source.index(b"\\", node.start_byte)
    elif node.type == "redirected_statement":
        for before, after in itertools.pairwise(node.children):
            # The grammar drops the dash in `python - <<END`.
            if source[before.end_byte : after.start_byte].strip() == b"-":
                yield source.index(b"-", before.end_byte)


def _is_misread(node: Node, source: bytes) -> bool:
    """Whether the grammar ran over a line end here, skipped some text, or saw a comment where Bash sees none."""
    if node.type == "``" or (node.type == "simple_expansion" and "\n" in text_of(node).strip()):
        return True
    if node.type == "word":
        return bool(re.search(r"(?<!\\)\n", text_of(node)))
    if node.type == "comment":
        before = source[max(node.start_byte - 200, 0) : node.start_byte].replace(b"\\\n", b"")
        return not re.search(rb"(?:\A|(?<!\\)[ \t\n;&|(])\Z", before)
    if node.type in _HOLDS_TEXT:
        return False
    gaps = [source[a.end_byte : b.start_byte] for a, b in itertools.pairwise(node.children)]
    if node.type in ("command", "file_redirect") and any(b"\n" in gap.replace(b"\\\n", b"") for gap in gaps):
        return True
    return not all(map(_TRUE_SPACE.fullmatch, gaps))
