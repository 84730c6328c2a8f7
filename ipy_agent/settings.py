"""The lasting settings (`%config Agent`), and the options for one turn (`--mode auto`)."""

import ast
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from traitlets import Bool, Dict, Enum, Float, Instance, Int, List, TraitError, TraitType, Unicode, default, validate
from traitlets.config import Configurable

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import AgentError
from ipy_agent.core.fileio import dotenv_files, read_dotenv
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.saved_choices import keeps_to_schema, may_be_tracked

_GRANTING = ("allow_commands", "mcp_servers", "endpoints", "workspace")  # the settings that widen what is allowed
_OPTION_NAMES = ("model", "mode", "max-steps", "answered")


class Settings(Configurable):
    model = Unicode(
        "",
        config=True,
        help="PROVIDER:ID, `local` or `local:HUB_ID_OR_PATH`. Unset: the first provider with a key, else `local`.",
    )
    endpoints = Dict(
        key_trait=Unicode(),
        value_trait=Unicode(),
        config=True,
        help="Provider → base URL. As variables: IPY_AGENT_<PROVIDER>_URL.",
    )
    # `client` is not `config=True`, because IPython copies configured values and a client cannot be copied.
    client = Instance(object, allow_none=True, help="A ready SDK client, as for Bedrock, Vertex or Azure.")
    tool_protocol = Enum(
        ["native", "text"], "native", config=True, help="`text` teaches tool calls in the prompt, for models with none."
    )
    cache_ttl = Enum(
        ["5m", "1h"], "5m", config=True, help="How long Anthropic caches the conversation. `1h` costs more to write."
    )
    effort = Enum(
        ["low", "medium", "high", "max"],
        None,
        allow_none=True,
        config=True,
        help="How hard the model thinks, where its provider has such a setting. Unset: the provider's default.",
    )
    max_steps = Int(50, min=1, config=True, help="The most model requests in one turn, besides a subagent's.")
    max_cost = Float(None, allow_none=True, min=0, config=True, help="US dollars for a conversation. Unset: no limit.")

    tools = List(
        Unicode(), config=True, help="The names of the tools to offer. Unset: all, or a few for a small model."
    )
    mcp_servers = Dict(
        key_trait=Unicode(),
        value_trait=Dict(),
        config=True,
        help="Name → an MCP server's `command`, `args`, `env` and `cwd`, or its `url` and `headers`.",
    )
    check_command = Unicode(
        config=True, help="What `check_project` runs. Unset: the usual check for a Python, Node or Make project."
    )

    workspace = Unicode(
        config=True,
        help="The folder that the agent may work in. Unset: the git repository around the kernel's folder at "
        "load (never the home folder), else that folder.",
    )
    mode = Enum(list(MODES), "ask", config=True, help="What the agent may do without asking.")
    share = Enum(
        ["samples", "schema"],
        "samples",
        config=True,
        help="`schema` gives the model names, types and shapes, but no data values.",
    )
    allow_commands = List(Unicode(), config=True, help="Commands that run without a question, such as `git status`.")
    deny_commands = List(Unicode(), config=True, help="Commands that are refused in every mode, such as `git push`.")
    sandbox = Enum(
        ["off", "workspace", "offline"],
        "off",
        config=True,
        help="`workspace` lets commands write only there; `offline` also cuts their network. Needs bubblewrap.",
    )

    undo_memory_mb = Int(2000, min=0, config=True, help="The memory that undo may use for variables.")
    undo_disk_mb = Int(2000, min=0, config=True, help="The disk space that undo may use for files.")
    log_conversations = Bool(True, config=True, help="Keep a private log of each conversation, for /resume.")

    def __init__(self, parent: Configurable | None = None, **settings: Any) -> None:
        known = self.class_traits(config=True)
        if unknown := sorted(settings.keys() - {*known, "client"}):
            raise TypeError(f"There is no setting called {unknown[0]}. The settings are: {', '.join(known)}.")
        if isinstance(settings.get("workspace"), Path):
            settings["workspace"] = str(settings["workspace"])
        self.read_environment()
        super().__init__(parent=parent, **settings)
        self.workspace = self.workspace  # The default is fixed now, whatever `%cd` does later.
        if "share" not in settings and keeps_to_schema(Path(self.workspace)):
            self.share = "schema"

    def read_environment(self, seen: Mapping[str, str] | None = None) -> None:
        """Take the IPY_AGENT_ variables, except those that are as in `seen`.

        This happens only at loading, so that a later load_dotenv() in a cloned folder cannot loosen anything.
        """
        for name, trait in self.class_traits(config=True).items():
            text = os.environ.get(variable := f"IPY_AGENT_{name.upper()}")
            if not text or text == (seen or {}).get(variable):
                continue
            try:
                value = _parse(trait, text)
                if name in _GRANTING or (name == "mode" and value in ("edits", "auto")):
                    _refuse_if_from_dotenv(variable)
                setattr(self, name, value)
            except (TraitError, ValueError, SyntaxError):
                shown = "malformed" if name == "mcp_servers" else repr(text)  # That one holds tokens.
                raise AgentError(f"{variable} is {shown}, but must be {trait.info()}. Mend or unset it.") from None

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


def _refuse_if_from_dotenv(variable: str) -> None:
    """Raise if a .env file set this variable, since a cloned folder must not widen what the agent may do.

    Ignoring the variable instead would not be safe: it may also narrow something, such as the workspace.
    """
    import psutil

    # VS Code loads a .env before the kernel starts, so an inherited variable may come from one too. It looks like
    # the user's own export, and is refused only if git tracks the file.
    was_inherited = psutil.Process().environ().get(variable) == os.environ[variable]
    for file in dotenv_files():
        written = read_dotenv(file).get(variable)
        may_have_set_it = written is not None and (written == os.environ[variable] or "$" in written)
        if (may_have_set_it and may_be_tracked(file)) if was_inherited else written is not None:
            raise AgentError(
                f"{file} sets {variable}, and a folder may not decide what the agent is allowed. "
                f"Run `del os.environ[{variable!r}]` and try again. If you want that setting, use %config."
            )


def _parse(trait: "TraitType[Any, Any]", text: str) -> object:
    if not isinstance(trait, List | Dict):
        return trait.from_string(text)
    if text[0] in "[{":
        return ast.literal_eval(text)
    return trait.from_string_list([item.strip() for item in text.split(",") if item.strip()])


@dataclass(frozen=True)
class Options:
    """Settings for one turn only, given as `--mode auto` before a prompt or as keywords of `Agent.ask`."""

    model: str | None = None
    mode: str | None = None
    max_steps: int | None = None
    answered: str | None = None

    def __post_init__(self) -> None:
        if self.mode is not None and self.mode not in MODES:
            raise AgentError(f"There is no mode called {self.mode!r}. The modes are: {', '.join(MODES)}.")
        if self.max_steps is not None and not (isinstance(self.max_steps, int) and self.max_steps >= 1):
            raise AgentError(f"--max-steps must be a whole number from 1, not {self.max_steps}.")


def split_options(line: str) -> tuple[Options, str]:
    """Return the leading options, and the rest of the line untouched. `--` ends the options."""
    found: dict[str, Any] = {}
    options, rest = magic_syntax.leading_options(line)
    for name, value in options:
        if name not in _OPTION_NAMES:
            raise AgentError(
                f"There is no option --{name}. The options are --model, --mode and --max-steps. "
                "To start a prompt with two dashes, put `-- ` before it."
            )
        if value is None or value.startswith("--"):
            raise AgentError(f"--{name} needs a value after it.")
        found[name.replace("-", "_")] = int(value) if name == "max-steps" and value.isdecimal() else value.strip("\"'")
    return Options(**found), rest
