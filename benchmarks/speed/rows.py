"""One line of the table: a result beside its target."""

from dataclasses import dataclass

_LAYOUT = "{:<46}{:>11}{:>11}  {:<6}{}"
HEADER = _LAYOUT.format("what", "target", "result", "", "from")


@dataclass(frozen=True)
class Row:
    what: str
    result: float
    form: str  # how to write the result and the target
    detail: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and not self.result <= self.at_most
        return too_high or (self.at_least is not None and not self.result >= self.at_least)

    def __str__(self) -> str:
        bounds = {"≤": self.at_most, "≥": self.at_least}
        target = " ".join(f"{sign} {self.form.format(bound)}" for sign, bound in bounds.items() if bound is not None)
        verdict = "MISS" if self.missed else "ok" if target else ""
        return _LAYOUT.format(self.what, target, self.form.format(self.result), verdict, self.detail)


def ratio(what: str, ours: float, theirs: float, at_most: float | None = None) -> Row:
    """Of two times in seconds."""
    return Row(what, ours / theirs, "{:.2f}×", f"{ours * 1000:,.1f} ms / {theirs * 1000:,.1f} ms", at_most)
