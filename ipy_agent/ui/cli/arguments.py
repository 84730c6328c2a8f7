"""The command line."""

import argparse
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from ipy_agent.safety.modes import MODES

_USAGE = """\
ipy-agent [options] ["task"]
       ipy-agent verify NB.ipynb | export IN.ipynb OUT.ipynb | setup"""
_ABOUT = """\
An AI agent for this folder. With a task, it prints the answer and exits (0 done,
1 failed); piped input goes with the task. With none, it opens a chat."""
_SUBCOMMANDS = {
    "verify": "Run a notebook from the top in a fresh kernel, with no model.",
    "export": "Write a copy of a notebook that runs without ipy_agent.",
    "setup": "Install the JupyterLab extensions for this user.",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Only an exact first word is a subcommand, so "verify the totals", in quotes, is a task."""
    if argv and argv[0] in _SUBCOMMANDS:
        return _subcommand(argv[0]).parse_args(argv[1:])
    listed = "\n".join(f"  {name:8}{about}" for name, about in _SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="ipy-agent",
        usage=_USAGE,
        description=_ABOUT,
        epilog=f"subcommands:\n{listed}\n\nSettings come from your ipython_config.py and IPY_AGENT_* variables.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(subcommand=None)
    parser.add_argument("task", nargs="*", help="what to do, or a command such as /doctor")
    parser.add_argument("--model", metavar="M", help="PROVIDER:ID, or `local`")
    parser.add_argument(
        "--mode", choices=list(MODES), metavar="MODE", help=f"what it may do unasked: {', '.join(MODES)}"
    )
    parser.add_argument("--max-steps", type=int, metavar="N", help="the most model requests in a turn")
    parser.add_argument("--version", action="version", version=f"ipy-agent {metadata.version('ipy-agent')}")
    # parse_intermixed_args loses the meaning of `--` before Python 3.13.
    return parser.parse_args(argv) if "--" in argv else parser.parse_intermixed_args(argv)


def _subcommand(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"ipy-agent {name}", description=_SUBCOMMANDS[name])
    parser.set_defaults(subcommand=name)
    if name == "verify":
        parser.add_argument("notebook", type=Path, metavar="NB.ipynb")
    elif name == "export":
        parser.add_argument("source", type=Path, metavar="IN.ipynb")
        parser.add_argument("target", type=Path, metavar="OUT.ipynb")
    return parser
