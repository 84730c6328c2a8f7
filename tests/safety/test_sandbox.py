"""Every file and socket that these commands try is the test's own."""

import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.kernel import eventually
from tests.support.talk import say


@pytest.fixture
def confined(agent, use):
    if not shutil.which("bwrap") or subprocess.run(["bwrap", "--ro-bind", "/", "/", "true"]).returncode:
        pytest.skip("bubblewrap cannot start here")
    agent.sandbox = "workspace"

    def run(script, **arguments):
        Path("job.sh").write_text(script)  # In a file, so that the sandbox stops it and not the gate.
        return use("run_command", command="bash job.sh", **arguments).text

    return run


@pytest.fixture
def outside():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # The sandbox has a /tmp of its own.
        yield Path(folder)


def test_a_command_writes_in_the_workspace_and_its_own_tmp_only(confined, outside):
    (outside / "old").write_text("readable\n")
    Path("link").symlink_to(outside)
    name = f"/tmp/{secrets.token_hex(8)}"
    said = confined(f'cat link/old; touch {outside}/a link/b; echo kept > {name}; python -c \'open("made", "w")\'')
    assert "readable" in said
    assert said.count("Read-only file system") == 2
    assert Path("made").exists()
    assert [path.name for path in outside.iterdir()] == ["old"]
    assert not Path(name).exists()
    assert confined(f"cat {name}; exit 3") == "kept\n[exit code 3]"


def test_git_works_but_its_hooks_and_settings_stay_as_they_are(confined):
    subprocess.run(["git", "init", "-q", "--template="], check=True)
    Path("AGENTS.md").write_text("Ours.")
    before = Path(".git/config").read_text()
    confined("mkdir -p .git/hooks; touch .git/hooks/x; echo x >> .git/config; mv .git moved; echo x > AGENTS.md")
    assert list(Path(".git/hooks").iterdir()) == []
    assert (Path(".git/config").read_text(), Path("AGENTS.md").read_text()) == (before, "Ours.")
    commit = "git add job.sh && git -c user.name=a -c user.email=a@example.com commit -qm First && git log --format=%s"
    assert confined(commit) == "First"


def test_our_settings_and_the_kernels_keys_are_out_of_reach(confined, outside, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(outside))
    (outside / "kernel-1.json").write_text("fake-canary")
    confined("mkdir -p config/ipy_agent; touch config/ipy_agent/planted")
    assert not Path("config/ipy_agent/planted").exists()
    Path("config/ipy_agent/saved").write_text("fake-canary")
    assert confined(f"cat config/ipy_agent/saved {outside}/kernel-1.json").count("No such file") == 2


@pytest.mark.parametrize(("setting", "reached"), [("workspace", True), ("offline", False)])
def test_offline_cuts_the_network(agent, confined, setting, reached):
    agent.sandbox = setting
    with socket.create_server(("127.0.0.1", 0)) as listener:
        said = confined(f": > /dev/tcp/127.0.0.1/{listener.getsockname()[1]} && echo reached")
    assert (said == "reached") == reached


@pytest.mark.parametrize(("ending", "timeout"), [("sleep 40", 2), ("", 60)])
def test_children_end_with_the_command(confined, ending, timeout):
    mark = f"40.{secrets.randbelow(10**9)}"
    script = f"env -i setsid sh -c 'touch started; exec sleep {mark}' & until [ -e started ]; do sleep 0.05; done"
    assert ("Timed out" in confined(f"{script}\n{ending}", timeout=timeout)) == bool(ending)
    assert eventually(lambda: all(mark not in (p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])), 20)


@pytest.mark.parametrize(("bwrap", "said"), [("echo No namespaces >&2; exit 1", "No namespaces"), ("", "is missing")])
def test_if_it_cannot_start_nothing_runs(agent, use, tmp_path, tmp_path_factory, monkeypatch, bwrap, said):
    programs = tmp_path_factory.mktemp("bin")
    for folder, script in ((programs, bwrap), (tmp_path, "exit 0")):  # One in the workspace never counts.
        if script:
            (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bwrap").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{programs}")
    monkeypatch.setattr("sys.platform", "linux")
    agent.sandbox = "offline"
    assert said in use("run_command", command="echo x > marker").text
    assert not Path("marker").exists()
    [line] = [line for line in say(agent, "/doctor").text.split("\n") if "Sandbox." in line]
    assert "✗" in line and said in line
