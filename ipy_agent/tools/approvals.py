"""One question for all the calls of a reply, and what the user's answer means for each of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ipy_agent.core.events import Action, Answer, Proposal, Question
from ipy_agent.core.messages import ToolCall
from ipy_agent.core.text import count, diff, joined, shorten
from ipy_agent.safety.permissions import Ask, Decision, Refuse
from ipy_agent.tools.base import Output

MAX_IN_ONE_QUESTION = 50
_MAX_REPEATED = 4000  # characters of amended code. The model gets a diff of anything longer.

Step = tuple[int, str]  # a call's position in its reply, and the name of one part of it, or ""
Plan = tuple[Action, Decision] | None  # None for a call that cannot be planned before those above it have run


@dataclass(frozen=True)
class Review:
    """The user's answer for one call, and the action that they were shown."""

    action: Action
    warning: str
    refusal: Output | None = None
    amendment: str = ""  # if the user edited the call, the words that tell the model so

    def covers(self, action: Action, warning: str) -> bool:
        """Whether the call, planned again after those above it have run, is still what the user approved."""
        is_same = _reach(action) == _reach(self.action) and _substance(action) == _substance(self.action)
        return is_same and warning in ("", self.warning)

    def amended_to(self, plan: Plan) -> "Review":
        """The user's own text is approved as it would act now, unless it reaches further than what they were shown."""
        return replace(self, action=plan[0]) if plan and _reach(plan[0]) == _reach(self.action) else self


class Approvals:
    """The calls of one reply, as the user has amended them, and the answers so far."""

    def __init__(self, plan: Callable[[ToolCall, Sequence[Action]], Plan]) -> None:
        self.calls: dict[Step, ToolCall] = {}
        self.reviews: dict[Step, Review] = {}
        self._plan = plan

    def question(self, plans: Mapping[Step, Plan]) -> Question:
        asks = [plan[1] for plan in plans.values() if plan and isinstance(plan[1], Ask)]
        proposals = tuple(_proposal(self.calls[step], plan) for step, plan in plans.items())
        title = proposals[0].title if len(proposals) == 1 else f"{count(len(proposals), 'step')}, in this order"
        scopes = list(dict.fromkeys(scope for ask in asks for scope in ask.scopes))
        return Question(title, always=joined(scopes) if scopes else "", takes_advice=True, calls=proposals)

    def take(self, answer: Answer, plans: Mapping[Step, Plan]) -> set[str]:
        """Note the answer for each call that was asked about. Returns the scopes of those that it approves."""
        scopes: set[str] = set()
        for row, (step, plan) in enumerate(plans.items()):
            if not plan or not isinstance(ask := plan[1], Ask):
                continue
            action, earlier = plan[0], self.reviews.get(step)
            review = Review(action, ask.question.warning, amendment=earlier.amendment if earlier else "")
            if not answer.approved or row in answer.left_out:
                review = replace(review, refusal=_refusal(answer))
            else:
                scopes.update(ask.scopes)
                if row in answer.amended and action.editable:
                    review = replace(review, amendment=self._amend(step, action.editable, answer.amended[row]))
                    review = review.amended_to(self._plan(self.calls[step], actions_of(list(plans.values())[:row])))
            self.reviews[step] = review
        return scopes

    def _amend(self, step: Step, argument: str, text: str) -> str:
        call = self.calls[step]
        self.calls[step] = replace(call, arguments=call.arguments | {argument: text})
        if len(text) <= _MAX_REPEATED:
            return f"The user edited `{argument}` before approving. This was used instead:\n{text}\n[End of it.]"
        changes = diff(str(call.arguments[argument]), text)
        return f"The user edited `{argument}` before approving. Their changes:\n{changes}\n[End of them.]"


def actions_of(plans: Iterable[Plan]) -> list[Action]:
    return [plan[0] for plan in plans if plan and not isinstance(plan[1], Refuse)]


def _proposal(call: ToolCall, plan: Plan) -> Proposal:
    if plan is None:
        return Proposal(call.title, remark="depends on the steps above, and asks by itself if it must")
    action, decision = plan
    if not isinstance(decision, Ask):
        return Proposal(action.title, remark="will be refused" if isinstance(decision, Refuse) else "is allowed")
    editable = str(call.arguments[action.editable]) if action.editable else None
    warning = f"{decision.question.warning} {action.beforehand}".strip()
    changed_cell = action.cell_id if action.language == "diff" else ""
    return Proposal(action.title, action.detail, action.language, warning, "", editable, changed_cell)


def _refusal(answer: Answer) -> Output:
    if answer.choice == "nobody":
        return Output(
            "Not run: it needs the user's approval, and nobody can answer here. "
            "Do not try another way to the same effect. Say what you would have done."
        )
    if answer.approved:
        return Output("Not run: the user left this call out, and approved the others. Do not repeat it.", "left out")
    if answer.text:
        return Output(
            f"Not run: the user declined, and said: {answer.text}", findings=(f"You said: {shorten(answer.text, 500)}",)
        )
    return Output("Not run: the user declined. Do not repeat it or work around it; ask what they want.")


def _reach(action: Action) -> tuple[object, ...]:
    return action.effect, action.also, action.paths


def _substance(action: Action) -> tuple[object, ...]:
    """A diff counts by its changed lines, since an earlier edit of the same file moves the lines around them."""
    lines = action.detail.split("\n")
    shown = [line for line in lines if line.startswith(("+", "-"))] if action.language == "diff" else lines
    return action.title, shown, action.code, action.command
