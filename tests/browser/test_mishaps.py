"""Fifty turns in the default mode, with seeded reloads, interrupts, double runs, tab switches and typing among them."""

import random
import threading

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import write_notebook
from tests.support.model_server import gated, reply, says

TURNS = 50
MISHAPS = {"nothing": 10, "reload": 2, "interrupt": 1, "double_run": 2, "switch_tabs": 2, "type": 3}  # with weights


def code(label):
    return f"print('{label}', file=open('ran.txt', 'a'))"


class User:
    """Keeps account of what they have approved and typed."""

    def __init__(self, tab, server, seed):
        self.tab, self.server, self.chat, self.random = tab, server, Chat(tab, server), random.Random(seed)
        self.approved, self.must_run, self.prompts, self.answers = set(), set(), [], []
        self.typed, self.met = "# notes", set()
        self.prompt_id, self.is_asked, self.was_interrupted = None, False, False

    def take_turn(self, number):
        replies = [[f"t{number}a", f"t{number}b"], [f"t{number}c"]]
        thinking = threading.Event()
        self.server.always(lambda request: self._reply(request, replies, thinking, f"Done with {number}."))
        self._ask(f"Turn {number}.")
        self.have_a_mishap()
        thinking.set()
        chosen = []
        for labels in replies:
            if not self.was_interrupted:
                self._await_question(labels)
                self.have_a_mishap()
            if not self.was_interrupted:
                self._await_question(labels)
                chosen += self._answer(labels)
                self.have_a_mishap(among=["nothing", "reload", "switch_tabs", "type"])
        if not self.was_interrupted:
            self.must_run.update(chosen)
            self._await_answer(f"Done with {number}.")
        expect(self.tab.card).to_have_count(0)
        assert self.tab.quietly("print('free')") == "free"

    def have_a_mishap(self, among=tuple(MISHAPS)):
        (name,) = self.random.choices(among, [MISHAPS[name] for name in among])
        print(name)
        self.met.add(name)
        getattr(self, name)()

    def nothing(self):
        pass

    def reload(self):
        self.tab.reload()

    def interrupt(self):
        self.tab.command("notebook:interrupt-kernel")
        self.is_asked, self.was_interrupted = False, True
        if self.prompt_id:
            expect(self.tab.node(self.prompt_id).locator("summary").first).to_contain_text("Interrupted")
        else:
            expect(self.chat.button("Stop")).to_be_hidden()

    def double_run(self):
        if self.prompt_id:
            self._run_prompt()

    def switch_tabs(self):
        self.tab.switch_to("other.ipynb")
        if self.is_asked:
            notice = self.tab.page.get_by_text("analysis.ipynb waits for your answer.")
            expect(notice.locator("visible=true")).to_be_in_viewport()
        self.tab.switch_to("analysis.ipynb")

    def type(self):
        word = f" w{self.random.randrange(1000)}"
        self.tab.node("c0").locator(".cm-content").click()
        self.tab.page.keyboard.press("Control+End")
        self.tab.page.keyboard.type(word, delay=40)
        self.typed += word

    @staticmethod
    def _reply(request, replies, thinking, answer):
        labels = next((labels for labels in replies if code(labels[0]) not in request.raw), None)
        step = reply(calls=[("insert_cell", {"source": code(label)}) for label in labels]) if labels else says(answer)
        return gated(thinking, step)(request)

    def _ask(self, prompt):
        self.prompt_id, self.was_interrupted, sent = None, False, len(self.server.requests)
        print(prompt)
        if self.random.random() < 0.7:
            self.prompts.append(prompt)
            self.prompt_id = self.tab.append(f"%%agent\n{prompt}")
            self._run_prompt()
        else:
            self.chat.open().say(prompt)
        self.tab.until(lambda: len(self.server.requests) > sent)

    def _run_prompt(self):
        """With a click first. If a script runs a cell that is not drawn yet, JupyterLab misdirects later keys."""
        self.tab.node(self.prompt_id).locator(".cm-content").click()
        self.tab.start(self.prompt_id)

    def _await_question(self, labels):
        expect(self.tab.card.locator("pre")).to_have_text([code(label) for label in labels])
        expect(self.tab.card).to_be_in_viewport(ratio=0.99)
        self.is_asked = True

    def _answer(self, labels):
        chosen = self.random.choice([labels, labels, labels[:1], []])
        self.approved.update(chosen)
        self.is_asked = False
        if chosen and chosen != labels:
            self.tab.card.get_by_role("checkbox").last.uncheck()
        self.tab.card.get_by_role("button", name="Approve" if chosen else "Decline").click()
        expect(self.tab.card.filter(has_text=code(labels[0]))).to_have_count(0)
        return chosen

    def _await_answer(self, answer):
        if self.prompt_id:
            self.tab.answered(self.prompt_id)
            self.answers.append(answer)
        else:
            self.chat.rests(answer)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_question_hides_no_call_runs_unapproved_and_nothing_is_lost(open_notebook, server):
    tab = open_notebook("# notes", mode="ask")
    write_notebook(tab.folder / "other.ipynb", ["other = 1"])
    tab.open_beside("other.ipynb")
    tab.use_model(server, "ask", load=False)
    tab.switch_to("analysis.ipynb")
    user = User(tab, server, seed=15)
    for number in range(TURNS):
        user.take_turn(number)
        assert tab.cell("c0")["source"] == user.typed
        if number % 7 == 6:
            tab.save()
    assert user.met == set(MISHAPS)

    ran = (tab.folder / "ran.txt").read_text().split()
    assert len(ran) == len(set(ran))
    assert user.must_run <= set(ran) <= user.approved
    saved = tab.save()
    nbformat.validate(saved)
    sources = [cell.source for cell in saved.cells]
    assert sorted(source for source in sources if source.startswith("print")) == sorted(map(code, ran))
    assert [source.split("\n")[1] for source in sources if source.startswith("%%agent")] == user.prompts
    assert [cell.source for cell in saved.cells if cell.cell_type == "markdown"] == user.answers
    tab.switch_to("other.ipynb")
    assert tab.sources() == ["other = 1"]
