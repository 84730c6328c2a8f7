"""The `sandbox` setting: running the agent's commands inside bubblewrap, where they can write only in the workspace."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.safety.paths import PathRules, resolve, start_up_folders

_START_TIMEOUT = 30
_TEMPORARY = Path("/tmp")
_WAY_OUT = 'To run commands unconfined: `%config Agent.sandbox = "off"`.'


class Sandbox:
    def __init__(self, setting: str, workspace: Path, private_folder: Path) -> None:
        self._on = setting != "off"
        self._offline = setting == "offline"
        self._paths = PathRules(resolve(workspace))
        self._private_folder = private_folder

    def wrapped(self, command: str) -> str:
        """The shell command to run in place of `command`."""
        if not self._on:
            return command
        try:
            return f"exec {shlex.join([*self._tried_launcher(), command])}"
        except AgentError as error:
            raise ToolError(f"Not run. {error} Tell the user, and do not run it another way.") from None

    def state(self) -> str:
        """A sentence for `/doctor`. Raises AgentError if the sandbox is on but cannot start."""
        if not self._on:
            return "The sandbox is off, so commands run with all your rights."
        self._tried_launcher()
        network = "have no network" if self._offline else "can use the network"
        return f"The sandbox works: commands can write only in the workspace and a private /tmp, and {network}."

    def _tried_launcher(self) -> list[str]:
        """The `bwrap … bash -c` that goes before a command. It is tried first, so that a failure names its cause."""
        if sys.platform != "linux":
            raise AgentError(f"The sandbox is on, but it needs Linux. {_WAY_OUT}")
        # The workspace is left out of the search, because a confined command could put its own `bwrap` there.
        folders = [folder for folder in os.get_exec_path() if not resolve(folder).is_relative_to(self._paths.workspace)]
        search = os.pathsep.join(folders)
        if not (bwrap := shutil.which("bwrap", path=search)):
            raise AgentError(
                f"The sandbox is on, but bubblewrap is missing. Install the `bubblewrap` package. {_WAY_OUT}"
            )
        try:
            launcher = [bwrap, *self._options(), "--", shutil.which("bash", path=search) or "/bin/sh", "-c"]
            trial = subprocess.run(
                [*launcher, ":"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_START_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise AgentError(f"The sandbox is on, but cannot start: {error}. {_WAY_OUT}") from None
        if trial.returncode:
            raise AgentError(
                f"The sandbox is on, but cannot start: {trial.stderr.strip()}. "
                f"An administrator may need to allow unprivileged user namespaces. {_WAY_OUT}"
            )
        return launcher

    def _options(self) -> Iterator[str]:
        # A separate process namespace ends every child with the command, and hides the kernel's environment.
        yield from ("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL")
        if self._offline:
            yield "--unshare-net"
        yield from ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
        temporary = self._private_folder / "tmp"
        temporary.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield from ("--bind", str(temporary), str(_TEMPORARY), "--setenv", "TMPDIR", str(_TEMPORARY))
        yield from ("--setenv", "XDG_CACHE_HOME", str(_TEMPORARY / ".cache"))
        for needed in (resolve(sys.prefix), resolve(sys.base_prefix)):
            if needed.is_relative_to(_TEMPORARY):
                yield from _mount("--ro-bind", needed)
        yield from _mount("--bind", self._paths.workspace)
        yield from _mount("--ro-bind", self._private_folder)
        yield from self._read_only()
        yield from self._hidden()
        yield from ("--chdir", str(Path.cwd()))

    def _read_only(self) -> Iterator[str]:
        """Protect the workspace's control files, such as Git hooks, which would later run outside the sandbox."""
        workspace = self._paths.workspace
        git = workspace / ".git"
        kept = [path for path in (*workspace.iterdir(), *start_up_folders()) if self._paths.grants_control(path)]
        if git.is_dir():
            kept.remove(git)
            (git / "hooks").mkdir(exist_ok=True)
            kept += [git / "hooks", git / "config"]
            if resolve(git).is_relative_to(workspace):
                yield from _mount("--bind", resolve(git))  # A mount point cannot be renamed and replaced.
        for path in map(resolve, kept):
            if path.exists() and path.is_relative_to(workspace):
                yield from _mount("--ro-bind", path)

    def _hidden(self) -> Iterator[str]:
        """Hide the agent's keys and records, and the sockets through which a process outside would run code."""
        from jupyter_core.paths import jupyter_runtime_dir

        workspace = self._paths.workspace
        for folder in self._paths.private:
            if folder.is_relative_to(workspace):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Only a folder that exists can be hidden.
        services = [jupyter_runtime_dir(), f"/run/user/{os.getuid()}", "/run/dbus"]
        for folder in (*self._paths.private, *map(resolve, services)):
            if folder.is_dir() and not workspace.is_relative_to(folder):
                yield from ("--tmpfs", str(folder), "--remount-ro", str(folder))
        if (docker := resolve("/var/run/docker.sock")).exists():
            yield from ("--ro-bind", os.devnull, str(docker))


def _mount(how: str, path: Path) -> tuple[str, str, str]:
    return how, str(path), str(path)
