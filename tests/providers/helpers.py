import base64
import io

from PIL import Image as Pillow

from ipy_agent.core.events import Answer, Notice, TextDelta, ThinkingDelta
from ipy_agent.core.messages import Image, Prompt, ToolResult
from ipy_agent.core.model import Request, ToolSpec

KEY = "sk-live-Zq83hVn27xLw90Pd4Rt6"
READ = ToolSpec("read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
LIST = ToolSpec("list_files", "List a folder.", {"type": "object", "properties": {}})


class Screen:
    """A front end that remembers what it was shown, and says stop once `stop_when` holds."""

    def __init__(self, stop_when=lambda screen: False):
        self.events = []
        self.stop_when = stop_when

    def show(self, event):
        self.events.append(event)

    def ask(self, question):
        return Answer("nobody")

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


def png(width=4, height=4):
    data = io.BytesIO()
    Pillow.new("1", (width, height)).save(data, "PNG")
    return Image("image/png", base64.b64encode(data.getvalue()).decode())
