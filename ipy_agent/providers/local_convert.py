"""Converts SmolLM3's downloaded safetensors into an 8-bit GGUF file, without torch. Runs in a child process."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Waiting
from ipy_agent.providers.local_process import Progress

Bfloat16 = NDArray[np.uint16]  # numpy has no bfloat16, so these are the raw bits.
ROWS_AT_ONCE = 256  # This keeps the float32 copies small.
F32, Q8_0 = gguf.GGMLQuantizationType.F32, gguf.GGMLQuantizationType.Q8_0


def convert(files: Mapping[str, Path], target: Path, progress: Progress) -> None:
    """`files` maps the repository's file names to their copies. One tensor is in memory at a time."""
    config = json.loads(files["config.json"].read_bytes())
    shards = [path for name, path in sorted(files.items()) if name.endswith(".safetensors")]
    tensors = {name: bits for shard in shards for name, bits in _read_tensors(shard)}

    writer = gguf.GGUFWriter(target, "smollm3")  # Unlike "llama", every fourth layer has no rotary embedding.
    _add_dimensions(writer, config)
    _add_tokenizer(writer, json.loads(files["tokenizer.json"].read_bytes()), config)
    writer.add_chat_template(files["chat_template.jinja"].read_text("utf-8"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    for name, bits in tensors.items():
        if not (gguf_name := names.get_name(name, try_suffixes=[".weight"])):
            raise AgentError(f"Cannot convert this model: SmolLM3 has no tensor called {name}.")
        kind = F32 if bits.ndim == 1 else Q8_0
        shape = gguf.quant_shape_to_byte_shape(bits.shape, kind)
        writer.add_tensor_info(gguf_name, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    head_size = config["hidden_size"] // config["num_attention_heads"]
    done, total = 0, sum(bits.size for bits in tensors.values())
    for name, bits in tensors.items():
        progress(Waiting("Converting the model", done, total))
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            bits = _interleave_halves(bits, head_size)
        writer.write_tensor_data(_as_float32(bits) if bits.ndim == 1 else _as_q8_0(bits))
        done += bits.size
    writer.close()


def _read_tensors(shard: Path) -> Iterator[tuple[str, Bfloat16]]:
    """A safetensors file is the length of its header in 8 bytes, the header in JSON, and the data."""
    with shard.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise AgentError(f"Cannot convert this model: {name} is {entry['dtype']}, not BF16.")
        yield name, np.memmap(shard, "<u2", "r", data_start + entry["data_offsets"][0], tuple(entry["shape"]))


def _interleave_halves(rows: Bfloat16, head_size: int) -> Bfloat16:
    """Reorder rows for rotary embedding: the original pairs row i of a head with i + half, llama.cpp with i + 1.

    Without this the model still loads and starts a sentence well, and then it babbles.
    """
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _as_float32(bits: Bfloat16) -> NDArray[np.float32]:
    return (np.asarray(bits, np.uint32) << 16).view(np.float32)


def _as_q8_0(rows: Bfloat16) -> NDArray[Any]:
    starts = range(0, len(rows), ROWS_AT_ONCE)
    return np.concatenate([gguf.quantize(_as_float32(rows[at : at + ROWS_AT_ONCE]), Q8_0) for at in starts])


def _add_dimensions(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")  # byte-level BPE
    writer.add_tokenizer_pre("llama-bpe")  # Text is split by Llama 3's regular expression.
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # "llama-bpe" would otherwise start each prompt with that token.
