"""From running a cell to its request arriving, beside Jupyter AI's %%ai in an environment of its own."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.speed.rows import Row, ratio
from benchmarks.speed.stage import LOAD, ROOT, Stage, stage
from tests.support.model_server import API_KEY, says
from tests.support.wire import Received
from tests.support.wire_anthropic import AnthropicWire

PEER = ("jupyter-ai-magic-commands==0.0.4", "litellm==1.114.2")
ENVIRONMENT = ROOT / ".venv-peer"
MODEL = "claude-sonnet-5-5"  # one that both know
ROUNDS = 60
CLIENT = "get_ipython().meta.client"
BARE = f"{CLIENT}.messages.create(model='{MODEL}', max_tokens=9, messages=[dict(role='user', content='hi')])"
# LiteLLM would fetch each of these lists from the web.
OFFLINE = {
    f"LITELLM_LOCAL_{name}": "True"
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
}
START_PEER = """
def _only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise PermissionError(f"the benchmark reaches nothing but loopback, not {arguments[0]}")
__import__("sys").addaudithook(_only_loopback)
import litellm
litellm.telemetry = False
%load_ext jupyter_ai_magic_commands
"""


class _Greeter(BaseHTTPRequestHandler):
    """Notes when each request has arrived whole. %%ai does not stream, which the tests' server insists on."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"])).decode()
        self.server.arrivals.append(time.perf_counter())
        if (body := json.loads(raw)).get("stream"):
            content, closing = AnthropicWire(Received(self.path, self.headers, raw, body), set()).stream(says("Hello."))
            kind, text = "text/event-stream", "".join(content + closing)
        else:
            message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "stop_reason": "end_turn"}
            message |= {
                "content": [{"type": "text", "text": "Hello."}],
                "usage": {"input_tokens": 9, "output_tokens": 2},
            }
            kind, text = "application/json", json.dumps(message)
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: object) -> None:
        pass


def peers_python() -> Path:
    python, uv = ENVIRONMENT / "bin" / "python", [sys.executable, "-m", "uv", "--quiet"]
    variables = {"UV_NATIVE_TLS": "1", **os.environ}
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, ENVIRONMENT], env=variables, check=True)
    same_kernel = [f"{name}=={version(name)}" for name in ("ipykernel", "ipython")]
    subprocess.run([*uv, "pip", "install", "--python", python, *PEER, *same_kernel], env=variables, check=True)
    return python


def measure() -> Iterator[Row]:
    def delay(kernel: Stage, cell: str) -> float:
        time.sleep(0.02)  # The last cell's threads come to rest.
        started = time.perf_counter()
        ran = kernel.do(cell)
        assert "Hello." in str(ran.outputs), ran.text
        return server.arrivals.pop() - started

    def each(number: int) -> tuple[float, ...]:
        if number % 3 == 0:  # %%ai sends the last two exchanges, so neither side has more.
            ours.do("%agent /reset")
            theirs.do("%ai reset")
        return delay(ours, "%%agent\nhi"), delay(theirs, f"%%ai anthropic/{MODEL}\nhi"), delay(ours, BARE)

    with ThreadingHTTPServer(("127.0.0.1", 0), _Greeter) as server:
        server.arrivals, url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        reach = {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_BASE": url}
        our_model = {"IPY_AGENT_MODEL": f"anthropic:{MODEL}"}
        with stage(reach | our_model) as ours, stage(reach | OFFLINE, peers_python()) as theirs:
            ours.do(f"{LOAD}\nimport anthropic\n{CLIENT} = anthropic.Anthropic()")
            theirs.do(START_PEER)
            each(0)
            agent, peer, bare = zip(*map(each, range(ROUNDS)), strict=True)
        server.shutdown()
    yield ratio("cell to request, warm / %%ai", median(agent), median(peer), at_most=0.5)
    yield ratio("  a cell with one SDK call / %%ai", median(bare), median(peer))
