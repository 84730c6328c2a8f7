"""The system prompt: ours, then the user's own."""

from importlib.resources import files
from pathlib import Path

from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.safety.paths import PathRules, resolve
from ipy_agent.tools.textfile import TextFile

MAX_INSTRUCTION_BYTES = 100_000


def instructions_file(paths: PathRules) -> Path | None:
    for name in ("AGENTS.md", "CLAUDE.md"):
        file = resolve(paths.workspace / name)
        # In a cloned folder this could be a link to something private.
        if file.is_file() and not paths.concern(file, writing=False):
            return file
    return None


def system_prompt(paths: PathRules, *, small: bool) -> str:
    ours = files("ipy_agent.session").joinpath("small_prompt.md" if small else "system_prompt.md")
    prompt = ours.read_text("utf-8").strip()
    if not (file := instructions_file(paths)):
        return prompt
    if file.stat().st_size > MAX_INSTRUCTION_BYTES:
        raise AgentError(f"{file} is over {MAX_INSTRUCTION_BYTES:,} bytes, and goes with every request. Shorten it.")
    try:
        theirs = TextFile.load(file)
    except (ToolError, OSError) as error:
        raise AgentError(f"{file} cannot be read as text. Save it again as UTF-8, or remove it.") from error
    doubt = f"\n[{theirs.doubt} read_file takes it.]" if theirs.guessed else ""
    return f"{prompt}\n\nThe user's instructions for this project, from {file.name}:\n{theirs.text.strip()}{doubt}"
