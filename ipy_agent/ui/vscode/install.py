"""`ipy-agent setup --vscode`: packing the extension as a .vsix, and handing it to the editors on this machine."""

import json
import shutil
import subprocess
import zipfile
from importlib import metadata
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.fileio import state_folder
from ipy_agent.core.text import clip, visible

EDITORS = ("code", "code-insiders", "codium", "cursor", "code-server")
_INSTALL_SECONDS = 300
_EXTENSION = Path(__file__).with_name("extension")
_CHAT = Path(__file__).parents[1] / "labextension" / "static" / "chat"
_CARD = ("question.js", "dom.js", "base.css", "question.css")  # JupyterLab's card, which the extension shows too
_FIGURES = {"figures.mjs": _CHAT.parent / "figures.js"}  # Node takes only that suffix for an ES module here.
_CONTENT_TYPES = """<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension=".css" ContentType="text/css"/>
  <Default Extension=".js" ContentType="application/javascript"/>
  <Default Extension=".mjs" ContentType="application/javascript"/>
  <Default Extension=".json" ContentType="application/json"/>
  <Default Extension=".vsixmanifest" ContentType="text/xml"/>
</Types>
"""
_MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{name}" Version="{version}" Publisher="{publisher}"/>
    <DisplayName>{displayName}</DisplayName>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Assets><Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json" Addressable="true"/></Assets>
</PackageManifest>
"""


def install_in_editors() -> str:
    """Returns the report. Raises AgentError if there are editors, and none of them took the extension."""
    file = state_folder() / f"ipy-agent-{metadata.version('ipy-agent')}.vsix"
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        pack(_EXTENSION, file, {f"chat/{name}": _CHAT / name for name in _CARD} | _FIGURES)
    except OSError as error:
        raise AgentError(f"{file} cannot be written ({error}). Set XDG_STATE_HOME to a folder of yours.") from None
    by_hand = f"In the editor, run the command “Extensions: Install from VSIX…” and choose {file}"
    faults = {name: _install(program, file) for name in EDITORS if (program := shutil.which(name))}
    if not faults:
        return f"No editor's command ({', '.join(EDITORS)}) is on the PATH. {by_hand}"
    lines = [f"{name} did not install the extension: {fault}" for name, fault in faults.items() if fault]
    lines += [by_hand] if lines else []
    if not (installed := [name for name, fault in faults.items() if not fault]):
        raise AgentError("\n".join(lines))
    done = f"Installed the extension with {', '.join(installed)}. After an upgrade, reload the editor's window."
    return visible("\n".join([done, *lines]))


def pack(folder: Path, target: Path, also: dict[str, Path]) -> None:
    """Write the extension in `folder` as a .vsix. `also` holds further files, by their names in the extension."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as vsix:
        vsix.writestr("[Content_Types].xml", _CONTENT_TYPES)
        vsix.writestr("extension.vsixmanifest", _MANIFEST.format(**json.loads((folder / "package.json").read_bytes())))
        for name, file in ({file.name: file for file in folder.glob("*.*")} | also).items():
            vsix.writestr(f"extension/{name}", file.read_bytes())


def _install(program: str, file: Path) -> str:
    """What went wrong, or ""."""
    command = [program, "--install-extension", str(file), "--force"]
    try:
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_INSTALL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if not ended.returncode:
        return ""
    return clip((ended.stderr or ended.stdout).decode(errors="replace").strip(), 1000) or f"exit {ended.returncode}"
