"""/retry after a refresh, and an answer whose figure has markup inside it."""

import pytest

from tests.browser.test_answers import APRIL, ask_about_march, set_month
from tests.support.chat import Chat
from tests.support.model_server import says


@pytest.mark.slow
def test_retrying_a_refresh_replaces_the_answer_again(open_notebook, server):
    tab, source, _ = ask_about_march(open_notebook, server, "March took **6.4** thousand.")
    set_month(tab, 4, source)
    server.script(says(APRIL), says("11,400."))
    tab.button("Refresh answer").click()
    chat = Chat(tab, server)
    chat.rests("/undo takes this turn back")
    chat.say("/retry Shorter")
    tab.until(lambda: tab.sources()[3:] == ["11,400."])
