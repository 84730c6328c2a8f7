"""Results as text."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist, mean, median

from benchmarks.evaluation.results import Arm, Result
from ipy_agent.core.messages import Usage
from ipy_agent.core.text import count, dollars, shorten, visible

Z = NormalDist().inv_cdf(0.975)


def interval(hits: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval, which holds for small samples and for shares near 0 or 1."""
    centre = (hits + Z**2 / 2) / (total + Z**2)
    reach = Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    return max(centre - reach, 0), min(centre + reach, 1)


def one_line(result: Result) -> str:
    verdict = "right" if result.right else "wrong"
    said = visible(shorten(result.error or result.answer, 60))
    return f"{verdict}  {count(result.steps, 'step'):>8} {result.seconds:5.0f} s  {said}"


def table(arms: Mapping[Arm, Sequence[Result]]) -> str:
    """Each arm holds results for the same questions, in the same order."""
    rows = [["", *arms], *([name, *map(figure, arms.values())] for name, figure in _FIGURES.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if "bare" in arms:
        pairs = [(ours.right, bare.right) for ours, bare in zip(arms["agent"], arms["bare"], strict=True)]
        lines.append(
            f"\nOnly the agent was right on {pairs.count((True, False))}, "
            f"and only the bare loop on {pairs.count((False, True))}."
        )
    return "\n".join(lines)


def _share(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)} ({mean(hits):.0%})"


def _usage(results: Sequence[Result]) -> Usage:
    return sum((result.usage for result in results), Usage())


_FIGURES: dict[str, Callable[[Sequence[Result]], str]] = {
    "Right": lambda rs: _share([r.right for r in rs]),
    "  95% interval": lambda rs: "{:.0%} to {:.0%}".format(*interval(sum(r.right for r in rs), len(rs))),
    "Stopped with no answer": lambda rs: _share([bool(r.error) for r in rs]),
    "Runs again": lambda rs: _share([r.replay == "same" for r in rs]),
    "Right, and runs again": lambda rs: _share([r.right and r.replay == "same" for r in rs]),
    "Steps, mean": lambda rs: f"{mean(r.steps for r in rs):.1f}",
    "Input tokens, mean": lambda rs: f"{_usage(rs).input_tokens / len(rs):,.0f}",
    "  of those, cached": lambda rs: f"{_usage(rs).cache_read_tokens / len(rs):,.0f}",
    "Output tokens, mean": lambda rs: f"{_usage(rs).output_tokens / len(rs):,.0f}",
    "Cost, in all": lambda rs: dollars(_usage(rs).cost),
    "Seconds, median": lambda rs: f"{median(r.seconds for r in rs):.0f}",
    "Processor seconds, median": lambda rs: f"{median(r.processor_seconds for r in rs):.0f}",
}
