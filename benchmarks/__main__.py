"""Speed and memory, as ratios from one run against a model on loopback. With no name, the table of targets."""

import argparse
import platform
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.speed.rows import HEADER

TABLE = ("load", "turn", "peer", "requests", "stream", "scaling")
PROGRAMS = ("step_cost", "endurance", "data_note", "undo_files", "panel")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    choices = ", ".join(TABLE + PROGRAMS) + ", or step_cost:CASE for one case"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    names = parser.parse_args().names or TABLE
    if unknown := [name for name in names if name not in TABLE + PROGRAMS and not name.startswith("step_cost:")]:
        parser.error(f"there is no benchmark called {unknown[0]}. Choose from: {choices}")
    machine = f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores"
    print(f"{machine}, load average {psutil.getloadavg()[0]:.1f}, Python {platform.python_version()}\n", flush=True)
    failed = False
    if rows := [name for name in names if name in TABLE]:
        print(HEADER, flush=True)
    for name in rows:
        for row in import_module(f"benchmarks.speed.{name}").measure():
            print(row, flush=True)
            failed |= row.missed
    for name in (name for name in names if name not in TABLE):
        print(f"\n{name}", flush=True)
        program, *cases = name.split(":")
        # Each in its own process, since some hold gigabytes.
        command = [sys.executable, "-m", f"benchmarks.{program}", *cases]
        failed |= subprocess.call(command, cwd=Path(__file__).parents[1]) != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
