"""The files of a SmolLM3 of a few kilobytes, with made-up weights."""

import json

import numpy as np

WIDTH, HEADS = 32, 2
# The layers add nothing, so the made-up model always writes the first of these that it is allowed to.
FAVOURITES = ["<|im_end|>", '"', "}", ",", ":", "{", "r"]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}assistant: "


def vocabulary():
    """Byte-level BPE spells each byte as itself if it is printable, and else as a letter from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [*map(chr, printable), *map(chr, range(256, 512 - len(printable))), "zz", "<|im_end|>"]


def tiny_weights():
    tokens = vocabulary()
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


def tiny_repository():
    tokens = vocabulary()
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
        "model.safetensors": as_safetensors(tiny_weights()),
    }
