"""The one gate that every call passes."""

from ipy_agent.core.errors import Refused
from ipy_agent.core.events import Action, Frontend, Question
from ipy_agent.safety import commands
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import PathRules


class Gate:
    """One turn's gate. `always` is the user's standing answers, and outlives it."""

    def __init__(self, mode: str, paths: PathRules, always: set[str], frontend: Frontend) -> None:
        self.mode = mode
        self.paths = paths
        self.unanswered: list[Question] = []
        self._always = always
        self._frontend = frontend

    def check(self, action: Action) -> None:
        """Return if `action` may go ahead, asking at most once. Otherwise raise Refused."""
        mode = MODES[self.mode]
        if action.effect not in mode.free and not mode.asks:
            raise Refused(
                f"Not run: in {self.mode} mode the agent {mode.meaning}. "
                "Do what you can within that, and tell the user what is left."
            )
        warning = self._warning(action)
        scope = "" if warning else _scope(action)
        if not warning and (action.effect in mode.free or scope in self._always):
            return
        self._ask(Question(action.title, action.detail, action.language, warning, scope))

    def _warning(self, action: Action) -> str:
        concerns = [self.paths.concern(path, writing=action.effect != "read") for path in action.paths]
        return " ".join(filter(None, [*concerns, action.warning]))

    def _ask(self, question: Question) -> None:
        answer = self._frontend.ask(question)
        if answer is None:
            self.unanswered.append(question)
            raise Refused(
                "Not run: it needs the user's approval, and nobody can answer here. "
                "Do not try another way to the same effect. Say what you would have done."
            )
        word = answer.strip().lower()
        if word in ("a", "always") and question.always:
            self._always.add(question.always)
        if word in ("y", "yes", "a", "always"):
            return
        if word in ("", "n", "no"):
            raise Refused("Not run: the user declined. Do not repeat it or work around it; ask what they want.")
        raise Refused(f"Not run: the user declined, and said: {answer.strip()}")


def _scope(action: Action) -> str:
    """What an answer of "always" would cover, in words for the user; "" if it is not on offer."""
    match action.effect:
        case "edit" | "add_cell":
            return "edits"
        case "code":
            return "Python code"
        case "command":
            program = commands.scope(action.detail)
            return program and f"`{program}`"
        case _:
            return ""
