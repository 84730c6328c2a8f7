"""The user's own rules about commands."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ipy_agent.core.errors import AgentError
from ipy_agent.safety.commands.scopes import Scope
from ipy_agent.safety.commands.words import UNKNOWN, Call, literal


@dataclass(frozen=True)
class CommandRules:
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    sandboxed: bool = False  # so a shell that the kernel starts would be a way out

    def __post_init__(self) -> None:
        for rule in (*self.allow, *self.deny):
            _words(rule)

    def allows(self, scope: Scope) -> bool:
        return any(scope.is_within(_words(rule)) for rule in self.allow)

    def denying(self, calls: Sequence[Call], *, perhaps: bool = False) -> str:
        """The first rule that forbids one of `calls`, or that may do so once their unknown words are known."""
        return next((rule for rule in self.deny if _forbids(Call(_words(rule), None), calls, perhaps)), "")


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


def _forbids(rule: Call, calls: Sequence[Call], perhaps: bool) -> bool:
    options = [word for word in rule.arguments if word.startswith("-")]
    return any(
        call.program == rule.program
        and _starts_with(call.arguments, rule.operands(), perhaps)
        and all(_has(call, option) for option in options)
        for call in calls
    )


def _has(call: Call, option: str) -> bool:
    if option.startswith("--"):
        return call.has(option.partition("=")[0])
    return all(call.has(f"-{letter}") for letter in option[1:])


def _starts_with(arguments: Sequence[str], wanted: list[str], perhaps: bool) -> bool:
    """Options may come between, each perhaps with a value: `git -C repo push` is `git push`."""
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
