"""Runs tests on Python for Windows, under Wine. `./dev test --windows [ARGS]` calls this, and ARGS go to pytest.

The first run builds the test bed, in the folder that IPY_AGENT_WINDOWS_BED names or else in the user's cache.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

ROOT = Path(__file__).resolve().parents[1]
BED = Path(os.environ.get("IPY_AGENT_WINDOWS_BED") or platformdirs.user_cache_path("ipy_agent-windows")).resolve()
PREFIX = BED / "prefix"
PYTHON = PREFIX / "drive_c" / "python"
VERSION = "3.12"
PACKAGES = ("pytest", "pytest-timeout", "hypothesis", "ipykernel", "pandas", "openpyxl", "pillow", "pyarrow")
TESTS = ("tests/windows", "tests/tools/test_text_files.py")
LINKER = "x86_64-w64-mingw32-ld"
# Wine 8 refuses these socket options, which the providers' SDKs set wherever Python has them.
START_UP = "import socket\n\ndel socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT\n"
# Nothing of the developer's own environment, such as a key, reaches the tests.
WINE = {
    "PATH": os.environ["PATH"],
    "LANG": "C.UTF-8",
    "HOME": str(BED / "home"),
    "WINEPREFIX": str(PREFIX),
    "WINEPATH": r"C:\python;C:\python\Library\bin",
    "WINEDEBUG": "-all",
    # Wine must not offer to download .NET and a browser, and its own C library lacks functions that numpy calls.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
    "PYTHONPATH": "P:\\",
    "PYTHONPYCACHEPREFIX": r"C:\pycache",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


def run(*command: object, env: dict[str, str] | None = None) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=ROOT, env=env):
        sys.exit(status)


def make_prefix() -> None:
    """A Windows 10 whose only drive is C:. Wine's Z: would show it the whole machine."""
    (BED / "home").mkdir(parents=True, exist_ok=True)
    run("wine", "winecfg", "-v", "win10", env=WINE)
    (PREFIX / "dosdevices" / "z:").unlink(missing_ok=True)
    # Wheels written in Rust take their random numbers from this library, which Wine 8 lacks.
    exports = BED / "bcryptprimitives.def"
    exports.write_text("LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    run(LINKER, "--shared", "-e", "0", exports, "-o", PREFIX / "drive_c/windows/system32/bcryptprimitives.dll")


def install_python() -> None:
    channel = ("--override-channels", "-c", "conda-forge")
    run("micromamba", "create", "-qy", "-p", PYTHON, "--platform", "win-64", *channel, f"python={VERSION}")
    (PYTHON / "DLLs" / "_wmi.pyd").unlink()  # Its queries fail under Wine, and Python does without it.


def install_packages() -> None:
    target = ("--target", PYTHON / "Lib" / "site-packages", "--python-platform", "windows", "--python-version", VERSION)
    run("uv", "pip", "install", "-q", *target, "-c", "constraints.txt", "-r", "pyproject.toml", *PACKAGES)


def build() -> None:
    """Each step is done once, and the packages again when what they depend on has changed."""
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    packages = hashlib.sha256(wanted + repr(PACKAGES).encode()).hexdigest()[:16]
    for name, step in {"prefix": make_prefix, VERSION: install_python, packages: install_packages}.items():
        if not (done := BED / f"done-{name}").exists():
            print(f"In {BED}: {step.__name__.replace('_', ' ')} ...", flush=True)
            step()
            done.touch()
    (PYTHON / "Lib" / "site-packages" / "sitecustomize.py").write_text(START_UP)
    (checkout := PREFIX / "dosdevices" / "p:").unlink(missing_ok=True)
    checkout.symlink_to(ROOT)


def main(arguments: list[str]) -> None:
    if missing := [program for program in ("wine", LINKER, "micromamba") if not shutil.which(program)]:
        sys.exit(f"These programs are missing: {', '.join(missing)}. docs/windows.md says where to get them.")
    build()
    options = ("-p", "pytest_timeout", "-p", "no:cacheprovider", "-q", "-rsfE")
    # Python for Windows cannot start on every kind of Unix stream, but it can on pipes.
    tests = subprocess.Popen(
        ["wine", r"C:\python\python.exe", "-u", "-m", "pytest", *options, *(arguments or TESTS)],
        cwd=ROOT,
        env=WINE,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    with tests:
        try:
            while data := os.read(tests.stdout.fileno(), 4096):
                os.write(1, data)
        except KeyboardInterrupt:
            run("wineserver", "--kill", env=WINE)  # It ends the programs of this prefix, and no others.
            raise
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main(sys.argv[1:])
