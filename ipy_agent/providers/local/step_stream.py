"""Show a step as it is written: the thought as thinking, the answer as text, and none of the JSON."""

from ipy_agent.core.events import Event, Forwarding, Frontend, Notice, TextDelta, ThinkingDelta, Waiting
from ipy_agent.providers.local.steps import FINAL_ANSWER, read_step


class StepStream(Forwarding):
    """A `Frontend` that stands between the chat stream and the real one."""

    def __init__(self, frontend: Frontend) -> None:
        super().__init__(frontend)
        self._start_over()

    def show(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._json += event.text
            self._show_what_is_new()
            return
        if isinstance(event, Notice):  # the request is being retried
            self._start_over()
        self._frontend.show(event)

    def _start_over(self) -> None:
        self._json = self._thought = self._answer = ""
        self._is_writing_a_call = False

    def _show_what_is_new(self) -> None:
        step = read_step(self._json)
        if thought := step.get("thought", "")[len(self._thought) :]:
            self._thought += thought
            self._frontend.show(ThinkingDelta(thought))
        if step.get("action") == FINAL_ANSWER.name:
            if answer := step.get("answer", "")[len(self._answer) :]:
                self._answer += answer
                self._frontend.show(TextDelta(answer))
        elif step.keys() - {"thought", "action"} and not self._is_writing_a_call:
            self._is_writing_a_call = True
            self._frontend.show(Waiting(f"Writing a call to {step.get('action')}"))
