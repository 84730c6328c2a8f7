"""`ipy-agent setup`: the front-end parts, for a Jupyter server that runs in another environment than the kernel."""

import shutil
from importlib import metadata
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir

from ipy_agent.core.errors import AgentError

_OURS = Path(__file__).with_name("labextension")
_FOR_THE_PANEL = {"anywidget": "anywidget", "jupyterlab_widgets": "@jupyter-widgets/jupyterlab-manager"}


def install_for_user() -> str:
    """Copy the extensions into the user's own Jupyter folder, and say what was done."""
    folder = Path(jupyter_data_dir(), "labextensions")
    sources = {"ipy-agent": _OURS} | {name: _shipped_by(package, name) for package, name in _FOR_THE_PANEL.items()}
    try:
        for name, source in sources.items():
            if source.resolve() != (folder / name).resolve():  # as after `pip install --user`
                shutil.copytree(source, folder / name, dirs_exist_ok=True, copy_function=shutil.copyfile)
    except OSError as error:
        raise AgentError(f"{folder} cannot be written ({error}). Set JUPYTER_DATA_DIR to a folder of yours.") from None
    return f"Put {', '.join(sources)} in {folder}. Reload the notebook's page to use them."


def _shipped_by(package: str, extension: str) -> Path:
    for file in metadata.files(package) or ():
        if file.as_posix().endswith(f"labextensions/{extension}/package.json"):
            return Path(file.locate()).parent
    raise AgentError(f"The {package} package lacks its JupyterLab extension. Install it again with pip.")
