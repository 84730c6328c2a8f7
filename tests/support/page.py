"""The chat panel of a real kernel, driven with the messages that its page sends."""

import json
import queue
import time
from collections import defaultdict

WIDGET = "application/vnd.jupyter.widget-view+json"


class Page:
    """A page without our extension. With `route` "comm" it is one outside JupyterLab."""

    def __init__(self, kernel, route="control"):
        self.kernel, self.route = kernel, route
        shown = kernel.run("%agent /panel")
        assert shown.ok, shown.error
        self.id = shown.outputs[0]["data"][WIDGET]["model_id"]
        widget = f"__import__('ipywidgets').widget_serialization['from_json']('IPY_MODEL_{self.id}', None)"
        self.chat_id = kernel.value(f"{widget}.panel_id")
        self.entries, self.state, self.heard, self.others = {}, {}, [], []
        self.printed = defaultdict(str)  # by request
        self._questions = []
        self.send("hello")
        self.until(lambda: self.state)

    @property
    def html(self):
        return "".join(self.entries.values())

    def send(self, kind, **content):
        client, content = self.kernel.client, {"kind": kind, **content}
        if self.route == "control":
            piece = {"client": "page", "index": 0, "piece": json.dumps({"to": self.chat_id, **content}), "last": True}
            client.control_channel.send(client.session.msg("ipy_agent", piece))
        else:
            data = {"method": "custom", "content": content}
            client.shell_channel.send(client.session.msg("comm_msg", {"comm_id": self.id, "data": data}))

    def say(self, text):
        self.send("send", text=text)
        self.until(lambda: self.state.get("busy"))
        self.rest()

    def question(self):
        """Wait for a question that this page has not seen yet."""
        self.until(lambda: self.state.get("question") not in (None, *self._questions))
        self._questions.append(self.state["question"])
        return self.state["question"]

    def offers(self, start):
        """The completions for an @ that is followed by `start`."""
        self.heard.clear()
        self.send("complete", start=start)
        self.until(lambda: self.heard and self.heard[-1]["kind"] == "offers")
        return [text for text, _ in self.heard[-1]["offers"]]

    def rest(self):
        self.until(lambda: not self.state["busy"])

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, (self.state, self.html)
            try:
                received = self.kernel.client.get_iopub_msg(timeout=0.05)
            except queue.Empty:
                continue
            content = received["content"]
            if received["msg_type"] == "stream":
                self.printed[received["parent_header"].get("msg_id")] += content["text"]
            if content.get("comm_id") != self.id or content["data"].get("method") != "custom":
                self.others.append(content)
                continue
            self.heard.append(message := content["data"]["content"])
            self.state |= message.get("state", {})
            if message["kind"] == "all":
                self.entries = dict(message["entries"])
            elif message["kind"] == "entry":
                self.entries[message["id"]] = message["html"]
                for entry_id in message["dropped"]:
                    del self.entries[entry_id]
