"""Find out which files of a Hugging Face repository make up a model. Runs in a child process."""

import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ipy_agent.core.errors import AgentError
from ipy_agent.providers.local.plan import Plan, RemoteFile
from ipy_agent.providers.local.source import FORMS, HubModel
from ipy_agent.providers.local.worker import Progress

LOOKUP_SECONDS = 60
MAX_NAMES_SHOWN = 30
PREFERRED_QUANTISATIONS = ("Q4_K_M", "Q8_0")
PART_NUMBER = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
CONVERSION_INPUTS = ("config.json", "tokenizer.json", "chat_template.jinja")


def look_up(progress: Progress, repository: str, choice: str) -> str:
    """Return the `Plan` as JSON."""
    try:
        return _plan(HubModel(repository, choice)).model_dump_json()
    except AgentError:
        raise
    except GatedRepoError:
        raise AgentError(f"{repository} is gated. Accept its terms on huggingface.co and set HF_TOKEN.") from None
    except RepositoryNotFoundError:
        raise AgentError(f"{repository} is not on the hub, or is private (set HF_TOKEN). {FORMS}") from None
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between versions
        raise AgentError(
            f"Could not look up {repository} on the hub: {error}\n"
            "Check the connection, or use a GGUF file that you have: /model local:PATH"
        ) from None


def choose_gguf(names: Sequence[str], model: HubModel) -> list[str]:
    """The one GGUF file that is meant, or all its parts."""
    parts: dict[str, list[str]] = {}
    for name in sorted(names):
        parts.setdefault(PART_NUMBER.sub("", name), []).append(name)
    if len(parts) == 1 and not model.choice:
        return sorted(names)
    for wanted in [PART_NUMBER.sub("", model.choice)] if model.choice else PREFERRED_QUANTISATIONS:
        as_a_word = re.compile(rf"(^|[-./]){re.escape(wanted)}($|[-./])", re.IGNORECASE)
        matches = [wanted] if wanted in parts else [whole for whole in parts if as_a_word.search(whole)]
        if len(matches) == 1:
            return parts[matches[0]]
    shown = ", ".join(list(parts)[:MAX_NAMES_SHOWN]) or "none"
    raise AgentError(f"Name one GGUF file, as in local:{model.repository}:FILE.gguf. It has: {shown}.")


def _plan(model: HubModel) -> Plan:
    info = hf.HfApi().model_info(model.repository, timeout=LOOKUP_SECONDS)
    revision = info.sha or ""
    if not re.fullmatch(r"[0-9a-f]+", revision):  # it becomes a folder's name
        raise ValueError(f"{revision!r} is not a revision")
    names = [sibling.rfilename for sibling in info.siblings or ()]
    # An mmproj file is the image encoder that goes with a model, not a model.
    ggufs = [name for name in names if name.endswith(".gguf") and "mmproj" not in name.lower()]
    if ggufs or model.choice:
        files = [_describe(model, revision, name) for name in choose_gguf(ggufs, model)]
        return Plan(model=model, revision=revision, files=files, needs_conversion=False)

    shards = [name for name in names if name.endswith(".safetensors") and "/" not in name]
    if not (shards and set(CONVERSION_INPUTS) <= set(names) and _is_smollm3(model, revision)):
        raise AgentError(
            f"{model.repository} has no GGUF file, and only SmolLM3 can be converted to one. "
            "Name a repository that has GGUF files: such names usually end in -GGUF."
        )
    files = [_describe(model, revision, name) for name in (*CONVERSION_INPUTS, *shards)]
    for file in files:
        if isinstance(copy := hf.try_to_load_from_cache(model.repository, file.name, revision=revision), str):
            file.existing_copy = Path(copy)
    return Plan(model=model, revision=revision, files=files, needs_conversion=True)


def _is_smollm3(model: HubModel, revision: str) -> bool:
    url = hf.hf_hub_url(model.repository, "config.json", revision=revision)
    config = io.BytesIO()
    http_get(url, config, headers=build_hf_headers())
    return bool(json.loads(config.getvalue()).get("model_type") == "smollm3")


def _describe(model: HubModel, revision: str, name: str) -> RemoteFile:
    url = hf.hf_hub_url(model.repository, name, revision=revision)
    metadata = hf.get_hf_file_metadata(url, timeout=LOOKUP_SECONDS)
    if metadata.size is None:
        raise ValueError(f"it gave no size for {name}")
    etag = metadata.etag or ""
    return RemoteFile(name=name, size=metadata.size, sha256=etag if re.fullmatch("[0-9a-f]{64}", etag) else "")
