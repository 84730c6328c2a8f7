"""Following a shell command to every program that it starts and every file that it redirects."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ipy_agent.safety.commands import launchers
from ipy_agent.safety.commands.expansion import Expander
from ipy_agent.safety.commands.files import Use, uses_of, uses_of_redirect
from ipy_agent.safety.commands.syntax import parse, text_of
from ipy_agent.safety.commands.words import UNKNOWN, Call, Unreadable, is_wild, literal, located, matches
from ipy_agent.safety.paths import resolve

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_LENGTH = 130_000  # about the most that Linux passes to `bash -c`
MAX_DEPTH = 24
MAX_CALLS = 5_000
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_WORDS = ("word", "string", "concatenation", "expansion", "command_substitution", "process_substitution")


@dataclass
class Reading:
    """All that was seen in the commands read so far."""

    calls: list[Call] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # each completes "because …"
    fork_bomb: bool = False
    _depth: int = 0

    def read(self, command: str, folder: Path | None) -> Path | None:
        """Take note of `command`, and return the folder in which it ends."""
        shell = Expander(self._script, folder)
        try:
            self._script(command, shell)
        except (RecursionError, Unreadable):
            self.doubts.append("it is too long or nests too deeply")
        return shell.folder

    def _script(self, command: str, shell: Expander) -> str:
        if len(command) > MAX_LENGTH:
            self.doubts.append(f"it has over {MAX_LENGTH:,} characters")
            return UNKNOWN
        root, sound = parse(command)
        if not sound:
            self.doubts.append("its syntax is faulty or unusual")
        with self._deeper():
            return self._visit(root, shell)

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH or len(self.calls) > MAX_CALLS:
            raise Unreadable(f"it nests too deeply, or holds over {MAX_CALLS:,} commands")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _visit(self, node: "Node", shell: Expander, stdin: str | None = None, redirects: Sequence["Node"] = ()) -> str:
        """Return what `node` prints, as far as that is known."""
        try:
            return self._statement(node, shell, stdin, redirects)
        except Unreadable as reason:
            self.doubts.append(str(reason))
            return UNKNOWN

    def _statement(self, node: "Node", shell: Expander, stdin: str | None, redirects: Sequence["Node"]) -> str:
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "command":
                return self._command(parts, shell, stdin, redirects)
            case "redirected_statement" if parts and parts[0].type not in _REDIRECTS:
                return self._visit(parts[0], shell, stdin, [*parts[1:], *redirects])
            case "list" | "pipeline" | "negated_command" if parts:
                # The grammar hangs the last command's redirections on the whole chain.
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

    def _assign(self, node: "Node", shell: Expander) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        words = shell.words([value]) if value else []
        if name:
            shell.note_substitutions(text_of(name))
            shell.variables[text_of(name)] = [UNKNOWN if node.children[1].type == "+=" else " ".join(words)]

    def _command(self, parts: list["Node"], shell: Expander, stdin: str | None, redirects: Sequence["Node"]) -> str:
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
        words = [word for group in _touching(written) for word in shell.words(group)]
        output = self._call(Call(words, shell.folder, stdin), shell, inside) if words else stdin or UNKNOWN
        for statement in following:
            output = self._visit(statement, shell, output if statement.type == "pipeline" else None)
        return output

    def _redirect(self, node: "Node", shell: Expander) -> list["Node"]:
        """Return the arguments after the file's name, which the grammar takes for more names."""
        operator = next((child.type for child in node.children if not child.is_named), "")
        groups = _touching(node.children_by_field_name("destination"))
        if groups and not operator.endswith("-"):
            for word in shell.words(groups.pop(0)):
                self.uses += uses_of_redirect(operator, word, shell.folder)
        return [part for group in groups for part in group]

    def _call(self, call: Call, shell: Expander, inside: Expander) -> str:
        if is_wild(call.words[0]):
            call = Call([*matches(call.words[0], call.folder), *call.arguments], call.folder, call.stdin)
        if UNKNOWN in call.program:
            self.doubts.append("what it runs is only known once it runs")
        self.calls.append(call)
        self.uses += uses_of(call)
        _change_state(call, shell)
        with self._deeper():
            for started in launchers.started_by(call):
                same_shell = call.program in ("eval", "command", "builtin", "time")
                inner = shell if same_shell else inside.subshell()
                if isinstance(started, Call):
                    self._call(started, inner, inside)
                else:
                    inner.folder = call.folder
                    inner.variables |= launchers.parameters(call)
                    self._script(started, inner)
        return launchers.printed_by(call)


def _change_state(call: Call, shell: Expander) -> None:
    if call.program == "read":
        shell.variables |= {name: [UNKNOWN] for name in call.operands()}
    elif call.program in ("cd", "pushd", "popd"):
        back = call.program == "popd" or "-" in call.arguments
        words = shell.variables.get("OLDPWD", [UNKNOWN]) if back else call.operands() or [str(Path.home())]
        target = located(matches(words[0], call.folder)[0], call.folder)
        shell.variables["OLDPWD"] = [str(call.folder or UNKNOWN)]
        shell.folder = target and resolve(target)


def _here_document(node: "Node", shell: Expander) -> str:
    texts = {child.type: text_of(child) for child in node.children}
    body = texts.get("heredoc_body", "")
    if not re.search(r"""['"\\]""", texts.get("heredoc_start", "")):
        shell.note_substitutions(body)
    return body


def _touching(parts: Sequence["Node"]) -> list[list["Node"]]:
    """The grammar splits some words, as at a backslash that ends a line."""
    groups: list[list[Node]] = []
    for part in parts:
        if groups and _gap(groups[-1][-1], part) in (b"", b"\\\n"):
            if groups[-1][-1].type == "$" and part.type == "string":
                groups[-1].pop()
            groups[-1].append(part)
        else:
            groups.append([part])
    return groups


def _gap(left: "Node", right: "Node") -> bytes | None:
    width, parent = right.start_byte - left.end_byte, right.parent
    if width not in (0, 2) or parent is None or parent.start_byte > left.end_byte:
        return None
    return (parent.text or b"")[left.end_byte - parent.start_byte :][:width]
