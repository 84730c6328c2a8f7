"""Write docs/reference.md from the code. A test fails when the page is out of date."""

from pathlib import Path

from ipy_agent.settings import Settings
from ipy_agent.slash_commands import COMMANDS
from ipy_agent.subagent import DELEGATE
from ipy_agent.tools.catalog import built_in_tools

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
TEMPLATE = """\
# Commands, settings and tools

This page is written by `python scripts/reference.py`.

## Commands

Type them after `%agent`, in the panel or in the terminal. Only these exact words are commands, so
`/data/a.csv looks odd` is a prompt. In a live notebook, those marked ● comment out their own line once they have
worked, so that Run All does not repeat them.

| Command | | What it does |
| --- | --- | --- |
{commands}

## Settings

Set them with `%config Agent.mode = "auto"`, in `ipython_config.py` (`c.Agent.mode = "auto"`), as keywords of
`ipy_agent.Agent(...)`, or as variables such as `IPY_AGENT_MODE`, which are read once, at load. An option of the magic
outranks IPython's configuration, which outranks the variable.

| Setting | Default | Meaning |
| --- | --- | --- |
{settings}

## Tools

What the model can call, as it is described to the model. `?` marks an optional argument.

| Tool | Description |
| --- | --- |
{tools}
"""


def page() -> str:
    commands = [
        f"| `{f'/{name} {command.arguments}'.strip()}` | {'●' if command.once else ''} | {command.help} |"
        for name, command in COMMANDS.items()
    ]
    settings = []
    for name, trait in Settings.class_traits(config=True).items():
        default = trait.default_value
        shown = f"`{default!r}`" if isinstance(default, str | int) and default != "" else ""
        choices = f"One of {', '.join(f'`{value}`' for value in trait.values)}. " if hasattr(trait, "values") else ""
        settings.append(f"| `{name}` | {shown} | {choices}{trait.help.replace('<', '&lt;')} |")
    tools = []
    for name, tool in (built_in_tools() | {"delegate": DELEGATE}).items():
        schema = tool.spec.schema
        required = schema.get("required", ())
        arguments = [argument if argument in required else f"{argument}?" for argument in schema["properties"]]
        tools.append(f"| `{name}({', '.join(arguments)})` | {tool.spec.description} |")
    return TEMPLATE.format(commands="\n".join(commands), settings="\n".join(settings), tools="\n".join(tools))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
