"""The chat panel in a browser tab."""

from playwright.sync_api import expect

from tests.support.lab import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


class Chat:
    def __init__(self, tab, server):
        self.tab, self.server, self.page = tab, server, tab.page
        self.root = tab.page.get_by_role("region", name="Agent chat")
        self.box = self.root.get_by_role("textbox", name="Message")
        self.log = self.root.get_by_role("log")

    def open(self):
        """With the notebook's toolbar button."""
        self.tab.button("Agent").click()
        expect(self.root.get_by_label("Mode", exact=True)).to_be_enabled()
        return self

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def say(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def sees(self, text):
        """Wait until the panel shows `text`."""
        expect(self.root).to_contain_text(text)

    def rests(self, after):
        """Wait until the panel shows the text `after`, and the turn has ended."""
        self.sees(after)
        expect(self.button("Stop")).to_be_hidden()

    def set_mode(self, mode):
        self.root.get_by_label("Mode", exact=True).select_option(mode)
        self.rests(f"The mode is now {mode}")
