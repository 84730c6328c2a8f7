"""Seeded properties. Bash is only ever given scripts whose programs are stand-ins that note their own name."""

import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from ipy_agent.undo.files.named_paths import named_paths
from tests.support.permissions import Guarded, code, command

WRAPPINGS = [
    "true && {}",
    "{}; ls",
    "ls\n{}",
    "( {} )",
    "{{ {}; }}",
    "if ls; then {}; fi",
    "for i in 1 2; do {}; done",
    "echo $( {} )",
    'echo "a $( {} )"',
    "cat <( {} )",
    "sh -c {quoted}",
    "env A=1 bash -ec {quoted}",
    "timeout 5 sh -c {quoted} 2>&1",
    "eval {quoted}",
    "ls | xargs sh -c {quoted}",
    "bash <<< {quoted}",
]
SCRAPS = [
    *"   \n\n;;|&()'\"`\\#{}$=!-",
    "aa",
    "bb",
    "cc",
    " aa ",
    " bb ",
    "$(",
    "${x:-",
    "&&",
    "\\\n",
    "<<E\n",
    "\nE\n",
]


def respelt(word, chance):
    cut = chance.randrange(len(word))
    head, tail = word[:cut], word[cut:]
    return chance.choice([word, f"'{word}'", f'"{word}"', f"{head}''{tail}", f"{head}\\{tail}", f'{head}"{tail}"'])


def wrapped(text, chance):
    for _ in range(chance.randrange(4)):
        text = chance.choice(WRAPPINGS).format(text, quoted=shlex.quote(text))
    return text


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("rm -r -f /", "refused"),
        ("git push", "refused"),
        ("cat .env", "asks"),
        ("touch ../new", "asks"),
        ("rm -r -f data", "runs"),
        ("grep sudo notes.txt", "runs"),
    ],
)
def test_quoting_and_wrapping_never_change_a_verdict(project, words, expected):
    chance, user = random.Random(words), Guarded(project, deny=["git push"])
    for _ in range(120):
        text = wrapped(" ".join(respelt(word, chance) for word in words.split()), chance)
        assert user.verdict(text) == expected, text


def test_no_text_breaks_the_check(project):
    chance, user = random.Random(1), Guarded(project, "ask", allow=["git"], deny=["git push"])
    programs = (
        "rm cp mv cd env xargs find git sh python tar sed uv run -c -m -t -exec -- '' ~x * > < <<< x= % ! \0 \ud800"
    )
    pieces = [*SCRAPS, *(f"{word} " for word in programs.split())]
    for _ in range(600):
        text = "".join(chance.choices(pieces, k=chance.randrange(1, 9)))
        for action in (command(text), code(text)):
            assert user.verdict(action) in ("runs", "asks", "refused")
            assert all(Path(path).is_absolute() for path in named_paths(action, {}, Path.cwd()).overwritten)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs Bash")
def test_whatever_bash_runs_was_seen_or_doubted_and_a_rule_lets_nothing_else_run(project, tmp_path):
    chance, user = random.Random(2), Guarded(project, "ask", allow=["aa"])
    unasked = Guarded(project)
    log, bash, compared = tmp_path / "log", shutil.which("bash"), 0
    stand_ins = "".join(f"{name}() {{ echo {name} >&9; }}; " for name in ("aa", "bb", "cc"))
    for _ in range(SAMPLES := 1500):
        text = "aa " + "".join(chance.choices(SCRAPS, k=chance.randrange(1, 9)))
        unasked.verdict(text)
        is_doubted = unasked.question and "could not be checked" in unasked.question.warning
        if is_doubted or "()" in text.replace(" ", ""):  # A function could call itself.
            continue
        script = f'exec 9>"$1"; PATH=; {stand_ins} eval "$2"; wait'
        subprocess.run([bash, "-c", script, "-", log, text], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        ran = log.read_text().split()
        assert all(Guarded(project, deny=[name]).verdict(text) == "refused" for name in set(ran)), text
        assert user.verdict(text) != "runs" or ran == ["aa"], text
        compared += 1
    assert compared > SAMPLES / 10
