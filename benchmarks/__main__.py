"""Measure speed and memory against a scripted model on loopback. With no name, print the table of speed targets."""

import argparse
import platform
import sys
from collections.abc import Iterator
from pkgutil import resolve_name

import psutil

from benchmarks.harness import Row, print_table

# Each function yields rows. It is imported only when chosen, since some need pandas or a browser.
SPEED_TARGETS = {
    "load": "speed:load_extension",
    "turn": "speed:whole_turn",
    "first_request": "speed:first_request",
    "requests": "speed:request_size",
    "stream": "speed:page_traffic",
    "scaling": "speed:scaling",
    "pair": "pair:pair",
}
BENCHMARKS = SPEED_TARGETS | {
    "step_cost": "step_cost:step_cost",
    "data_note": "step_cost:data_note",
    "undo_files": "step_cost:undo_files",
    "undo_variables": "step_cost:undo_variables",
    "data_files": "data_files:data_files",
    "answer_figures": "answer_figures:answer_figures",
    "panel": "panel:panel",
    "endurance": "endurance:endurance",
}


def rows_of(name: str) -> Iterator[Row]:
    benchmark, *case = name.split(":", 1)
    return resolve_name(f"benchmarks.{BENCHMARKS[benchmark]}")(*case)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    choices = ", ".join(BENCHMARKS) + ", or step_cost:START for the cases whose names start that way"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    names = parser.parse_args(arguments).names or SPEED_TARGETS
    if unknown := [name for name in names if name not in BENCHMARKS and not name.startswith("step_cost:")]:
        parser.error(f"there is no benchmark called {unknown[0]}. Choose from: {choices}")
    machine = f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores"
    print(f"{machine}, load average {psutil.getloadavg()[0]:.1f}, Python {platform.python_version()}\n", flush=True)
    return print_table(row for name in names for row in rows_of(name))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
