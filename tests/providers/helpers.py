import base64
import io
import json

import pydantic
from PIL import Image as Pillow

from ipy_agent.core.events import Answer, Notice, TextDelta, ThinkingDelta
from ipy_agent.core.messages import Image, Prompt, ToolResult
from ipy_agent.core.model import Request, ToolSpec
from tests.support.model_server import says

KEY = "sk-live-Zq83hVn27xLw90Pd4Rt6"
READ = ToolSpec("read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
LIST = ToolSpec("list_files", "List a folder.", {"type": "object", "properties": {}})


class Screen:
    """A front end that remembers what it was shown, and says stop once `stop_when` holds."""

    def __init__(self, stop_when=lambda screen: False):
        self.events, self.questions = [], []
        self.answer = Answer("nobody")
        self.stop_when = stop_when

    def show(self, event):
        self.events.append(event)

    def ask(self, question):
        self.questions.append(question)
        return self.answer

    def tick(self):
        if self.stop_when(self):
            raise KeyboardInterrupt

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def text(self):
        return "".join(event.text for event in self.of(TextDelta))

    @property
    def thinking(self):
        return "".join(event.text for event in self.of(ThinkingDelta))

    @property
    def warnings(self):
        return [event.text for event in self.of(Notice) if event.level == "warning"]


class Chat:
    """A conversation with a model, which a test may change between requests."""

    def __init__(self, model):
        self.model = model
        self.system = "Be brief."
        self.tools = [READ, LIST]
        self.history = []
        self.screen = Screen()

    def send(self, *messages):
        self.history += [Prompt(message) if isinstance(message, str) else message for message in messages]
        reply = self.model.reply(Request(self.system, self.tools, list(self.history)), self.screen)
        self.history.append(reply)
        return reply

    def answer(self, *texts, then=(), **fields):
        calls = self.history[-1].calls
        results = [ToolResult(call.id, text, **fields) for call, text in zip(calls, texts, strict=True)]
        return self.send(*results, *then)


class LocalChat:
    """Asks the local model for one step at a time, and says what its server is to write."""

    def __init__(self, model, server):
        self.model, self.server, self.screen = model, server, Screen()

    def step(self, tools, messages, *written, system=""):
        """Each of `written` is a step as a dictionary, or a step of the server's script. The default is an answer."""
        steps = written or [final_answer("Done.")]
        self.server.requests.clear()
        self.server.script(*(says(json.dumps(step)) if isinstance(step, dict) else step for step in steps))
        return self.model.reply(Request(system, tools, messages), self.screen)

    def sent(self, tools, *messages, system=""):
        """The request that llama.cpp gets."""
        self.step(tools, messages, system=system)
        return self.server.requests[0]


def actions_in(request):
    """The schema of each action's keys, by the action's name."""
    steps = request.body["response_format"]["json_schema"]["schema"]["anyOf"]
    return {step["properties"]["action"]["const"]: step["properties"] for step in steps}


def final_answer(text, thought=""):
    return {"thought": thought, "action": "final_answer", "answer": text}


def tool(name, description="Do it.", **fields):
    return ToolSpec(name, description, pydantic.create_model(name, **fields).model_json_schema())


def png(width=4, height=4):
    data = io.BytesIO()
    Pillow.new("1", (width, height)).save(data, "PNG")
    return Image("image/png", base64.b64encode(data.getvalue()).decode())
