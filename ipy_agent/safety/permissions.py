"""Deciding whether a call may run, is refused, or needs the user's approval. The executor does the asking."""

from collections.abc import Collection
from dataclasses import dataclass

from ipy_agent.core.events import Action, Effect, Question
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import PathRules
from ipy_agent.safety.shell_rules import CommandRules, CommandVerdict, judge

_SCOPE_OF_EFFECT = {"edit": "edits", "add_cell": "edits", "code": "Python code"}


@dataclass(frozen=True)
class Policy:
    """What the user has allowed through settings."""

    mode: str
    paths: PathRules
    commands: CommandRules


@dataclass(frozen=True)
class Allow:
    pass


@dataclass(frozen=True)
class Refuse:
    reason: str  # for the model


@dataclass(frozen=True)
class Ask:
    question: Question
    scopes: tuple[str, ...]  # what an answer of "always" allows from now on, such as "edits" or "`git status`"


Decision = Allow | Refuse | Ask


def decide(action: Action, policy: Policy, always_allowed: Collection[str]) -> Decision:
    """Decide on `action`, and ask nothing. `always_allowed` holds the scopes that the user answered "always" to."""
    mode = MODES[policy.mode]
    effects = [effect for effect in (action.effect, action.also) if effect and effect not in mode.free]
    if effects and not mode.asks:
        return Refuse(
            f"Not run: in {policy.mode} mode the agent {mode.meaning}. "
            "Do what you can within that, and tell the user what is left."
        )
    verdict = judge(action, policy.paths, policy.commands)
    if verdict.refusal:
        return Refuse(verdict.refusal)
    concerns = [policy.paths.concern(path, writing=action.effect != "read") for path in action.paths]
    warning = " ".join(filter(None, dict.fromkeys([*concerns, *verdict.warnings, action.warning])))
    needed = tuple(scope for scope in _scopes(effects, action, verdict) if scope not in always_allowed)
    if not warning and not needed:
        return Allow()
    offered = needed if all(needed) and not warning else ()
    always = " and ".join(offered)
    return Ask(Question(action.title, action.detail, action.language, warning, always, takes_advice=True), offered)


def _scopes(effects: list[Effect], action: Action, verdict: CommandVerdict) -> list[str]:
    """The scopes that must be allowed for `action` to run unasked. "" stands for what "always" can never cover."""
    scopes = [
        action.scope or _SCOPE_OF_EFFECT.get(effect, "")
        for effect in effects
        if not (effect == "command" and action.command)
    ]
    if "command" in effects or "code" in effects:
        scopes += verdict.scopes  # Approving Python does not approve the shell commands that it starts.
    return list(dict.fromkeys(scopes))
