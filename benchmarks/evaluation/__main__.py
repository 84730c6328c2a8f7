"""Measure a model on a folder of data questions. Its code runs unasked, with your rights. See docs/evaluation.md."""

import argparse
import math
import os
import re
import signal
import sys
import time
from pathlib import Path

import platformdirs

from benchmarks.evaluation import local_server, questions, report
from benchmarks.evaluation.attempt import ROOT, attempt
from benchmarks.evaluation.results import Arm, Results, Setup
from ipy_agent import AgentError, providers

SETTINGS_THAT_MATTER = ("IPY_AGENT_TOOLS", "IPY_AGENT_TOOL_PROTOCOL", "IPY_AGENT_SHARE", "IPY_AGENT_MAX_COST")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev eval", description=__doc__)
    add = parser.add_argument
    add("--model", required=True, help="as in the `model` setting, such as anthropic:ID or local")
    add("--data", type=Path, default=ROOT.parent / "shared/data/dabench", help="holds questions.jsonl and tables/")
    add("--level", help="only questions of this level, such as easy")
    add("--sample", type=positive, metavar="N", help="only N questions (default: all)")
    add("--seed", type=int, default=0, help="for the order of the questions (default: 0)")
    add("--bare", action="store_true", help="also put each question to a bare loop with one run-code tool")
    add("--out", type=Path, help="where results are kept and resumed from (default: in the user's cache folder)")
    add("--minutes", type=float, default=math.inf, metavar="T", help="begin no question after T minutes")
    add("--max-steps", type=positive, default=10, metavar="N", help="steps for one question (default: 10)")
    add("--seconds", type=positive, default=600, metavar="S", help="processor time for one question (default: 600)")
    return parser.parse_args(arguments)


def evaluate(options: argparse.Namespace) -> None:
    chosen = questions.sample(questions.load(options.data), options.level, options.sample, options.seed)
    model = providers.resolve_model(options.model, providers.Connection({}, ROOT))
    settings = {name: os.environ[name] for name in SETTINGS_THAT_MATTER if name in os.environ}
    setup = Setup(
        model=model,
        data=options.data.resolve(),
        max_steps=options.max_steps,
        seconds=options.seconds,
        settings=settings,
    )
    out = options.out or platformdirs.user_cache_path("ipy_agent") / "evaluation" / re.sub(r"[^\w.-]+", "-", model)
    results = Results(out, setup)
    arms: list[Arm] = ["agent", "bare"] if options.bare else ["agent"]
    print(f"{model}, with results and transcripts in {out}", flush=True)
    try:
        if any((question.id, arm) not in results.done for question in chosen for arm in arms):
            ask_all(chosen, arms, setup, results, time.monotonic() + options.minutes * 60)
    finally:
        whole = [question.id for question in chosen if all((question.id, arm) in results.done for arm in arms)]
        if whole:
            print("\n" + report.table({arm: [results.done[id, arm] for id in whole] for arm in arms}))
        if left := len(chosen) - len(whole):
            print(f"\n{left} of {len(chosen)} still to do. Run the same command again to go on.")


def ask_all(chosen: list[questions.Question], arms: list[Arm], setup: Setup, results: Results, end: float) -> None:
    with local_server.address_of(setup.model) as local_address:
        for position, question in enumerate(chosen, 1):
            if time.monotonic() > end:
                return
            for arm in arms:
                if (question.id, arm) not in results.done:
                    print(f"{position:3}/{len(chosen)}  question {question.id:<4} {arm:6}", end="", flush=True)
                    result, transcript = attempt(question, arm, setup, local_address)
                    results.add(result, transcript)
                    print(report.one_line(result), flush=True)


def main(arguments: list[str]) -> None:
    try:
        evaluate(parse(arguments))
    except (AgentError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` cleans up and reports, as Ctrl-C does
    main(sys.argv[1:])
