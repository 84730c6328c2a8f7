import random

import pytest

from ipy_agent.core.text import compare, diff, lines_of, tally


def test_a_diff_shows_each_change_with_its_surroundings_and_line_number():
    before = "".join(f"{n}\n" for n in range(1, 21))
    changes = diff(before, before.replace("\n10\n", "\nten\nTEN\n"))
    assert changes.split("\n") == ["@@ line 7 @@", " 7", " 8", " 9", "-10", "+ten", "+TEN", " 11", " 12", " 13"]
    assert tally(changes) == "+2 −1"


def test_lines_break_only_where_an_editor_breaks_them():
    assert lines_of("a\fb\u2028c\r\nd\re") == ["a\fb\u2028c\r\n", "d\r", "e"]


@pytest.mark.parametrize("length", [0, 3, 40, 400, 6000])
def test_a_comparison_accounts_for_every_line_of_both_texts(length):
    chance = random.Random(length)
    for _ in range(20):
        old = [str(chance.randrange(length + 1)) for _ in range(length)]
        new = list(old)
        for _ in range(3):
            place = chance.randint(0, len(new))
            new[place : place + chance.randrange(3)] = ["new"] * chance.randrange(3)
        steps = compare(old, new)
        assert [line for _, start, stop, _, _ in steps for line in old[start:stop]] == old
        assert [line for _, _, _, start, stop in steps for line in new[start:stop]] == new
        assert all(old[a:b] == new[c:d] for kind, a, b, c, d in steps if kind == "equal")
