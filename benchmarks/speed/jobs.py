"""What the model does in the measured turns."""

from pathlib import Path

from tests.support.model_server import reply, says

STEPS = 20
PROMPT = "Find out why March is low."
ANSWER = "March is low because **one shop** reported nothing for nine days.\n\n- `north`: 22 days\n- `south`: 31 days"


def write_tables(folder: Path, count: int) -> None:
    """Each is 2 kB."""
    for number in range(count):
        rows = [f"2026-03-{row % 28 + 1:02},shop {number},{row * 37 % 101}.50,{row}\n" for row in range(70)]
        (folder / f"sales{number}.csv").write_text("".join(["day,shop,price,units\n", *rows]))


def reading(steps: int = STEPS) -> list[object]:
    return _turn([("read_file", {"path": f"sales{number}.csv"}) for number in range(steps - 1)])


def running(steps: int = STEPS) -> list[object]:
    """Each cell changes a table in place, so that undo has something to keep."""
    source = "sales['c{0}'] = sales.price * {0}\nprint(sales['c{0}'].sum())"
    return _turn([("insert_cell", {"source": source.format(number)}) for number in range(steps - 1)])


def _turn(calls: list[tuple[str, dict[str, str]]]) -> list[object]:
    return [*(reply("I will look at the next part.", [call]) for call in calls), says(ANSWER)]
