"""An open model that runs on the user's machine, with no key.

The kernel's side is `model`, `source`, `weights`, `steps`, `step_stream`, `figures` and `child`. The modules that
import large libraries (`hub`, `convert` and `serve`) run only in a child process, which `worker` starts.
"""

from ipy_agent.providers.local.model import LocalModel, is_installed

__all__ = ["LocalModel", "is_installed"]
