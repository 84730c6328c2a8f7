import json
from pathlib import Path

import pytest

from ipy_agent import AgentError
from ipy_agent.core.fileio import settings_folder
from ipy_agent.safety.saved_choices import allowed_folders, read_allowed, save_allowed
from tests.support.model_server import calls, says

FORMAT_1 = '{"version": 1, "workspace": "/home/a/study", "folders": ["/data/census", "/mnt/shared files"]}'


@pytest.fixture
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared data").resolve()
    (folder / "a.txt").write_text("the figures")
    return folder


def record_of(workspace):
    save_allowed(workspace, [])
    [file] = (settings_folder() / "allowed").iterdir()
    return file


def test_a_folder_is_opened_for_reading_listed_and_closed(warm_kernel, server, outside, tmp_path):
    def asks(name, **arguments):
        server.script(calls(name, path=str(outside / "a.txt"), **arguments), says("Fine."))
        return bool(warm_kernel.run("%agent --mode auto Go.", answers=["n"]).questions)

    assert warm_kernel.run(f'%agent /allow "{outside}"').ok
    assert allowed_folders(tmp_path) == [outside]
    assert allowed_folders(tmp_path / "another") == []
    assert not asks("read_file")
    assert server.requests[-1].results[-1].text == "the figures"
    assert asks("write_file", content="")
    assert str(outside) in warm_kernel.run("%agent /allow").text
    assert warm_kernel.run(f"%agent /allow --remove {outside}").ok
    assert asks("read_file")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "said"), [("/no/such", "nothing at"), ("--remove", "Name the"), ("--remove /usr", "not on the list")]
)
def test_a_slip_is_explained(warm_kernel, arguments, said):
    assert said in warm_kernel.run(f"%agent /allow {arguments}").error


def test_format_1_is_read_and_written(tmp_path):
    file = record_of(tmp_path)
    file.write_text(FORMAT_1)
    assert allowed_folders(tmp_path) == [Path("/data/census"), Path("/mnt/shared files")]
    save_allowed(tmp_path, allowed_folders(tmp_path))
    assert json.loads(file.read_text()) == json.loads(FORMAT_1) | {"workspace": str(tmp_path)}


@pytest.mark.parametrize("text", ["{", "[]", FORMAT_1.replace("1", "2"), '{"version": 1, "folders": ["", 3]}'])
def test_a_record_that_cannot_be_read_opens_nothing_and_is_named(tmp_path, text):
    (file := record_of(tmp_path)).write_text(text)
    assert allowed_folders(tmp_path) == []
    with pytest.raises(AgentError, match=file.name):
        read_allowed(tmp_path)
