"""The one gate that every call passes."""

from ipy_agent.core.errors import Refused
from ipy_agent.core.events import Action, Effect, Frontend, Question
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import PathRules
from ipy_agent.safety.shell_rules import CommandRules, CommandVerdict, judge

_SCOPES = {"edit": "edits", "add_cell": "edits", "code": "Python code"}


class Gate:
    """One turn's gate. `always` is the user's standing answers, and outlives it."""

    def __init__(self, mode: str, paths: PathRules, always: set[str], frontend: Frontend, rules: CommandRules) -> None:
        self.mode = mode
        self.paths = paths
        self.unanswered: list[Question] = []
        self._always = always
        self._rules = rules
        self._frontend = frontend

    def check(self, action: Action) -> None:
        """Return if `action` may go ahead, asking at most once. Otherwise raise Refused."""
        mode = MODES[self.mode]
        effects = [effect for effect in (action.effect, action.also) if effect and effect not in mode.free]
        if effects and not mode.asks:
            raise Refused(
                f"Not run: in {self.mode} mode the agent {mode.meaning}. "
                "Do what you can within that, and tell the user what is left."
            )
        verdict = judge(action, self.paths, self._rules)
        if verdict.refusal:
            raise Refused(verdict.refusal)
        warning = self._warning(action, verdict)
        scopes = [scope for scope in _scopes(effects, action, verdict) if scope not in self._always]
        if warning or scopes:
            offered = [] if warning or not all(scopes) else scopes
            always = " and ".join(offered)
            if self._ask(Question(action.title, action.detail, action.language, warning, always, steers=True)):
                self._always.update(offered)

    def _warning(self, action: Action, verdict: CommandVerdict) -> str:
        concerns = [self.paths.concern(path, writing=action.effect != "read") for path in action.paths]
        return " ".join(filter(None, dict.fromkeys([*concerns, *verdict.warnings, action.warning])))

    def _ask(self, question: Question) -> bool:
        """Return whether the answer was "always"."""
        answer = self._frontend.ask(question)
        if answer.choice == "nobody":
            self.unanswered.append(question)
            raise Refused(
                "Not run: it needs the user's approval, and nobody can answer here. "
                "Do not try another way to the same effect. Say what you would have done."
            )
        if answer.approved:
            return answer.choice == "always"
        if not answer.text:
            raise Refused("Not run: the user declined. Do not repeat it or work around it; ask what they want.")
        raise Refused(f"Not run: the user declined, and said: {answer.text}")


def _scopes(effects: list[Effect], action: Action, verdict: CommandVerdict) -> list[str]:
    """What an answer of "always" would have to cover, in words for the user; "" for what it cannot."""
    scopes = [
        action.scope or _SCOPES.get(effect, "") for effect in effects if not (effect == "command" and action.command)
    ]
    if "command" in effects or "code" in effects:
        scopes += verdict.scopes  # Leave to run Python is no leave for the commands in it.
    return list(dict.fromkeys(scopes))
