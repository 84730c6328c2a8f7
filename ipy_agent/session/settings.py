"""The settings, and where their values come from."""

import os
from pathlib import Path
from typing import Any

from traitlets import Dict, Enum, Int, List, TraitError, TraitType, Unicode, default, validate
from traitlets.config import Configurable

from ipy_agent.core.errors import AgentError
from ipy_agent.safety.modes import MODES


class Settings(Configurable):
    model = Unicode(
        "",
        help="PROVIDER:ID, `local` or `local:HUB_ID_OR_PATH`. Unset: Claude if its key is there, else the first "
        "provider with a key, else `local` if it is installed.",
    ).tag(config=True)
    endpoints = Dict(
        key_trait=Unicode(),
        value_trait=Unicode(),
        help="Provider → base URL. As variables: IPY_AGENT_<PROVIDER>_URL.",
    ).tag(config=True)
    tool_protocol = Enum(
        ["native", "text"],
        "native",
        help="`text` teaches tool calls in the prompt, for models that have none.",
    ).tag(config=True)
    tools = List(Unicode(), help="The names of the tools to offer. Unset: all, or a handful for a small model.").tag(
        config=True
    )
    mode = Enum(list(MODES), "ask", help="What the agent may do without asking.").tag(config=True)
    share = Enum(
        ["samples", "schema"], "samples", help="`schema` gives the model names, types and shapes, but no data values."
    ).tag(config=True)
    max_steps = Int(50, min=1, help="The most model requests in one turn.").tag(config=True)
    cache_ttl = Enum(
        ["5m", "1h"], "5m", help="How long Anthropic caches the conversation. `1h` costs more to write."
    ).tag(config=True)
    workspace = Unicode(
        help="The folder that the agent may work in. Unset: the git repository around the kernel's folder at "
        "load (never the home folder), else that folder."
    ).tag(config=True)

    def __init__(self, parent: Configurable | None = None, **settings: Any) -> None:
        known = self.class_traits(config=True)
        if unknown := sorted(settings.keys() - known.keys()):
            raise TypeError(f"There is no setting called {unknown[0]}. The settings are: {', '.join(known)}.")
        if isinstance(settings.get("workspace"), Path):
            settings["workspace"] = str(settings["workspace"])
        # Variables are read once, so that a later load_dotenv() in a cloned folder cannot loosen anything.
        for name, trait in known.items():
            if text := os.environ.get(variable := f"IPY_AGENT_{name.upper()}"):
                try:
                    setattr(self, name, _parse(trait, text))
                except (TraitError, ValueError):
                    raise AgentError(f"{variable} is {text!r}, but must be {trait.info()}. Mend or unset it.") from None
        super().__init__(parent=parent, **settings)
        self.workspace = self.workspace  # The default is fixed now, whatever `%cd` does later.

    @default("workspace")
    def _enclosing_repository(self) -> str:
        here, home = Path.cwd(), Path.home().resolve()
        for folder in (here, *here.parents):
            if home.is_relative_to(folder):
                break
            if (folder / ".git").exists():
                return str(folder)
        return str(here)

    @validate("workspace")
    def _existing_folder(self, proposal: Any) -> str:
        folder = Path(proposal["value"]).expanduser().resolve()
        if not folder.is_dir():
            raise TraitError(f"The workspace {folder} is not a folder. Create it, or name another.")
        return str(folder)


def _parse(trait: TraitType[Any, Any], text: str) -> object:
    if isinstance(trait, List | Dict):
        items = [text] if text[0] in "[{" else [item.strip() for item in text.split(",") if item.strip()]
        return trait.from_string_list(items)
    return trait.from_string(text)
