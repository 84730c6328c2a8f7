"""A SmolLM3 of a few kilobytes, and a hub on loopback that serves it."""

import contextlib
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import platformdirs
import pytest

from ipy_agent.ui.view import typed_answer

URL_TEMPLATE = "/{repo_id}/resolve/{revision}/{filename}"
WIDTH, HEADS = 32, 2
# The layers add nothing, so the made-up model always writes the first of these that it is allowed to.
FAVOURITES = ["<|im_end|>", '"', "}", ",", ":", "{", "r"]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}assistant: "


def made_up_weights(tokens):
    random = np.random.default_rng(0)
    embedding = np.ones((len(tokens), WIDTH))
    for rank, token in enumerate(FAVOURITES):
        embedding[tokens.index(token)] = 10 - rank
    layer = {
        "input_layernorm": np.ones(WIDTH),
        "post_attention_layernorm": np.ones(WIDTH),
        "self_attn.q_proj": random.normal(size=(WIDTH, WIDTH)),
        "self_attn.k_proj": random.normal(size=(WIDTH // HEADS, WIDTH)),
        "self_attn.v_proj": random.normal(size=(WIDTH // HEADS, WIDTH)),
        "self_attn.o_proj": np.zeros((WIDTH, WIDTH)),
        "mlp.gate_proj": random.normal(size=(WIDTH, WIDTH)),
        "mlp.up_proj": random.normal(size=(WIDTH, WIDTH)),
        "mlp.down_proj": np.zeros((WIDTH, WIDTH)),
    }
    weights = {"embed_tokens": embedding, "norm": np.ones(WIDTH)} | {f"layers.0.{n}": w for n, w in layer.items()}
    return {f"model.{name}.weight": values for name, values in weights.items()}


def as_safetensors(weights):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        bits = (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        header[name] = {
            "dtype": "BF16",
            "shape": values.shape,
            "data_offsets": [len(data), len(data) + len(bits)],
        }
        data += bits
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


@pytest.fixture(scope="session")
def tokens():
    """Byte-level BPE spells each byte as itself if it is printable, and else as a letter from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [*map(chr, printable), *map(chr, range(256, 512 - len(printable))), "zz", "<|im_end|>"]


@pytest.fixture(scope="session")
def tiny_weights(tokens):
    return made_up_weights(tokens)


@pytest.fixture(scope="session")
def tiny_repository(tokens, tiny_weights):
    end = len(tokens) - 1
    config = {
        "model_type": "smollm3",
        "num_hidden_layers": 1,
        "max_position_embeddings": 8192,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "vocab_size": len(tokens),
        "bos_token_id": end,
        "eos_token_id": end,
    }
    tokenizer = {
        "model": {
            "vocab": {token: number for number, token in enumerate(tokens[:end])},
            "merges": [["z", "z"]],
        },
        "added_tokens": [{"id": end, "content": tokens[end], "special": True}],
    }
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "chat_template.jinja": TEMPLATE.encode(),
        "model.safetensors": as_safetensors(tiny_weights),
    }


@pytest.fixture(scope="session")
def tiny_gguf(tiny_repository, tmp_path_factory):
    from ipy_agent.providers.local.convert import convert

    folder = tmp_path_factory.mktemp("tiny")
    for name, content in tiny_repository.items():
        (folder / name).write_bytes(content)
    convert({name: folder / name for name in tiny_repository}, folder / "tiny.gguf", lambda waiting: None)
    return folder / "tiny.gguf"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.revision = "a" * 40
        self.downloads = []  # (file name, first byte)
        self.paths = []
        self.stall_at = None  # a download stops at this byte until `carry_on` is set
        self.carry_on = threading.Event()
        self.damage = False


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.paths.append(self.path)
        owner, name, *rest = self.path.removeprefix("/api/models").split("?")[0].strip("/").split("/")
        files = hub.repositories.get(f"{owner}/{name}")
        if files is None:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"}, b"")
        if not rest:
            info = {
                "id": f"{owner}/{name}",
                "sha": hub.revision,
                "siblings": [{"rfilename": n} for n in files],
            }
            return self.answer(200, {}, json.dumps(info).encode())
        file = "/".join(rest[2:])
        content = files[file]
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Repo-Commit": hub.revision}
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        if self.command == "GET":
            hub.downloads.append((file, start))
        body = content[start:]
        return self.answer(206 if start else 200, headers, body[::-1] if hub.damage else body, hub.stall_at)

    do_HEAD = do_GET

    def answer(self, status, headers, body, stall_at=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stall_at])
            if stall_at is not None:
                self.server.carry_on.wait(60)
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(body[stall_at:])

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # where macOS keeps its caches
    return platformdirs.user_cache_path("ipy_agent")


@pytest.fixture
def hub(cache, tmp_path, monkeypatch):
    """Both this process and its children are pointed at it."""
    from huggingface_hub import constants

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + URL_TEMPLATE)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield hub
        hub.carry_on.set()
        hub.shutdown()


class User:
    """A front end that keeps what it is shown, and presses stop once `stop_when` likes an event."""

    def __init__(self):
        self.events, self.questions = [], []
        self.answer = "y"
        self.stop_when = lambda event: False

    def show(self, event):
        self.events.append(event)

    def ask(self, question):
        self.questions.append(question)
        return typed_answer(question, self.answer)

    def tick(self):
        if any(map(self.stop_when, self.events)):
            raise KeyboardInterrupt


@pytest.fixture
def user():
    return User()
