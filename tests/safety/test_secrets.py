"""Known secrets reach no request, no output of ours and no log."""

import re
from pathlib import Path

import pandas as pd
import pytest

from ipy_agent import AgentError
from ipy_agent.safety.secrets import MASK, Secrets
from tests.support.lab import write_notebook
from tests.support.model_server import calls, reply, says
from tests.support.talk import say

CANARY = "fake-canary-1111"
# Put together here, so that no scanner takes this file for a leak.
SHAPES = [
    "sk-" + "ant-api03-" + "aB3" * 12,
    "ghp_" + "x9" * 18,
    "AKIA" + "ABCD2345" * 2,
    "AIza" + "Sy_-4" * 7,
    "xoxb-" + "1234-abcd" * 3,
    "hf_" + "aZ" * 17,
    "eyJ" + "hbGciOiJIUzI1" + ".eyJ" + "zdWIiOiIxMjM0" + ".SflKxwRJSMeKK",
]


@pytest.mark.parametrize("token", SHAPES)
def test_common_token_shapes_are_masked(token):
    assert Secrets().masked(f'key = "{token}"') == f'key = "{MASK}"'


def test_passwords_in_addresses_and_private_keys_are_masked():
    assert Secrets().masked("postgres://ann:s3cr3t@db/x") == f"postgres://ann:{MASK}@db/x"
    for newline in ("\n", "\r\n", "\\n"):
        key = newline.join(["-----BEGIN PRIVATE KEY-----", "MIIEv" * 12, "nQ==", "-----END PRIVATE KEY-----"])
        assert Secrets().masked(key) == key.replace("MIIEv" * 12, MASK).replace("nQ==", MASK)


@pytest.mark.parametrize(
    "text", ["pip install scikit-learn-intelex-extension", "task-management-system-2024-q1", "https://a.org:8080/x@y"]
)
def test_ordinary_text_is_left_alone(text):
    assert Secrets().masked(text) == text


def test_only_values_that_are_secret_are_learnt(tmp_path):
    secrets = Secrets()
    harmless = {"DATA": "data/raw/2024", "STAGE": "production", "SSH_KEY": "/home/a/id", "MAX_TOKENS": "100000"}
    harmless |= {"TABLE": "orders_2024_raw", "SORT_KEY": "order_timestamp"}
    settings = {**harmless, "DB_PASSWORD": "postgres", "ODD": "k3j4h5g6f7d8s9"}
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    secrets.learn_files(tmp_path)
    assert all(secrets.masked(value) == value for value in harmless.values())
    assert secrets.masked("import postgres\nDB_PASSWORD='postgres'") == f"import postgres\nDB_PASSWORD='{MASK}'"
    assert secrets.masked("k3j4h5g6f7d8s9") == MASK


def test_a_mask_that_cannot_be_traced_to_its_line_is_refused(use, tmp_path):
    old = f"key = {SHAPES[0]}\nkey = {SHAPES[1]}\n"
    (file := tmp_path / "conf.py").write_text(old)
    for new in (f"key = {MASK}\n", f"other = {MASK}\n"):
        assert "cannot see" in use("write_file", path="conf.py", content=new).text
    use("write_file", path="conf.py", content=f"# two\nkey = {MASK}\nkey = {MASK}\n")
    assert file.read_text() == f"# two\n{old}"


def test_a_dotenv_is_listed_but_not_read_without_approval(agent, server, tmp_path):
    (tmp_path / ".env").write_text(f"DB_PASSWORD={CANARY}\n")
    looks = [("list_files", {}), ("search_files", {"pattern": "PASS"}), ("read_file", {"path": ".env"})]
    server.script(reply(calls=looks), says("It has one."))
    screen = say(agent, "Is there a .env?", answers=["n"])
    assert ".env" in server.requests[-1].results[0].text
    assert len(screen.questions) == 1
    assert CANARY not in server.requests[-1].raw + "".join(screen.drafts)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_secret_is_masked_on_every_way_out(agent, server, tmp_path, private_home, monkeypatch, encoding):
    (tmp_path / ".env").write_text(f"DB_PASSWORD={CANARY}\r\n", encoding)
    (tmp_path / "config.py").write_text(f"{'x' * 185} = '{CANARY}'\n")
    monkeypatch.setenv("SERVICE_TOKEN", "fake-canary-2222")
    monkeypatch.setenv("NEW_KEY", "")
    in_two_pieces = "for c in ${SERVICE_TOKEN:0:8} ${SERVICE_TOKEN:8}; do printf $c; sleep 0.2; done"
    steps = [
        ("read_file", {"path": ".env"}),
        ("search_files", {"pattern": "^x"}),
        ("run_command", {"command": in_two_pieces}),
        ("run_python", {"code": "import os; os.environ['NEW_KEY'] = 'fake-' + 'canary-4444'; os.environ['NEW_KEY']"}),
        ("run_python", {"code": "raise ValueError(open('config.py').read())"}),
        ("edit_file", {"path": "config.py", "old_str": "x = ", "new_str": "y = "}),
    ]
    server.script(reply(calls=steps[:-1]), reply(calls=steps[-1:]), says("Done."))
    screen = say(agent, f"My password is {CANARY}.", answers=["y"] * 3)
    [log] = private_home.rglob("conversations/*.jsonl")
    everything = server.requests[-1].raw + "".join(screen.drafts) + log.read_text()
    assert "fake-can" not in everything
    assert all("[secret" in result.text for result in server.requests[-1].results[:5])


def test_provider_keys_are_absent_from_commands(use):
    assert use("run_command", command='echo "[${ANTHROPIC_API_KEY-absent}]"').text == "[absent]"


def test_an_edit_never_writes_the_mask_over_the_real_value(use, tmp_path):
    file = tmp_path / "config.py"
    file.write_bytes(f"token = '{SHAPES[1]}'\r\nport = 1\r\n".encode())
    seen = use("read_file", path="config.py").text
    assert not use("write_file", path="config.py", content=seen.replace("1", "2")).is_error
    assert not use("edit_file", path="config.py", old_str=f"'{MASK}'\nport = 2", new_str=f"'{MASK}'\nport = 3").is_error
    for name, arguments in [
        ("write_file", {"path": "config.py", "content": f"TOKEN = '{MASK}'\n"}),
        ("run_command", {"command": f"echo '{MASK}' > config.py"}),
        ("run_python", {"code": f"open('config.py', 'w').write('{MASK}')"}),
    ]:
        assert "cannot see" in use(name, **arguments).text
    assert file.read_bytes() == f"token = '{SHAPES[1]}'\r\nport = 3\r\n".encode()


def test_a_cell_keeps_its_secret_through_an_edit(use, tmp_path):
    write_notebook(tmp_path / "other.ipynb", [f"token = '{SHAPES[1]}'\nn = 1"])
    assert SHAPES[1] not in use("read_notebook", path="other.ipynb").text
    use("edit_cell", path="other.ipynb", cell_id="c0", source=f"token = '{MASK}'\nn = 2")
    saved = (tmp_path / "other.ipynb").read_text()
    assert SHAPES[1] in saved
    assert "n = 2" in saved


def test_the_error_that_ends_a_stuck_turn_holds_no_secret(agent, server, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", CANARY)
    server.always(calls("run_command", command="echo $DB_PASSWORD; exit 1"))
    with pytest.raises(AgentError, match="secret hidden"):
        agent.ask("Go.")


def test_a_private_key_is_hidden_from_a_search_and_a_partial_read_and_survives_an_edit(use, tmp_path):
    body = ["FAKEbody" * 8, "FAKEtail=="]
    lines = ['KEY = """-----BEGIN RSA PRIVATE KEY-----', *body, "-----END RSA PRIVATE KEY-----", 'next"""', "n = 1"]
    (file := tmp_path / "conf.py").write_text("\n".join(lines))
    seen = [
        use("search_files", pattern="FAKE|n = "),
        use("read_file", path="conf.py", offset=3),
        whole := use("read_file", path="conf.py"),
    ]
    assert [("FAKE" in result.text, "n = 1" in result.text) for result in seen] == [(False, True)] * 3
    assert "next" in whole.text
    assert not use("write_file", path="conf.py", content=whole.text.replace("n = 1", "n = 2")).is_error
    assert file.read_text() == "\n".join([*lines[:-1], "n = 2"])


PASSWORD = "Summ3r-Rain-8812"


def test_a_password_in_the_users_last_cell_is_masked(warm_kernel, server):
    warm_kernel.run(f'DB_PASSWORD = "{PASSWORD}"')
    server.script(says("Hello."))
    assert warm_kernel.run("%agent hi").ok
    assert f'DB_PASSWORD = "{MASK}"' in server.requests[0].prompts[0]
    assert PASSWORD not in server.requests[0].raw


@pytest.mark.parametrize(
    "cells",
    [
        ["password = getpass()", "odbc = f'Server=db;UID=ann;PWD={password}'"],
        ["password = getpass()\nlogin = f'ann/{password}'"],
        ["password = getpass()", "login = f'ann/{password}'", "del password"],
        ["typed = getpass('Password: ')", "login = f'ann/{typed}'", "typed = 'reused later'"],
        ["conf = type(__builtin__)('config'); conf.DB_PASSWORD = getpass()\nlogin = 'ann/' + conf.DB_PASSWORD"],
        ["odbc = f'Server=db;UID=ann;PWD={getpass()}'"],
        ["config = {'db': {'user': 'ann', 'password': getpass()}}\nlogin = 'ann/' + config['db']['password']"],
        ["class Login: pass\nmine = Login(); mine.apiKey = getpass()\nlogin = 'ann/' + mine.apiKey"],
        ["import os; os.environ['DB_PASS'] = getpass()", "login = 'ann/' + os.environ.pop('DB_PASS')"],
    ],
)
def test_a_typed_password_is_masked_inside_other_values(warm_kernel, server, cells):
    for cell in ["from getpass import getpass", *cells]:
        assert warm_kernel.run(cell, answers=[PASSWORD]).ok
    server.script(says("Hello."))
    assert warm_kernel.run("%agent hi").ok
    assert PASSWORD not in server.requests[0].raw
    assert f"typed = '{MASK}'" not in server.requests[0].raw
    assert re.search(rf"str = '.*ann.*{re.escape(MASK)}'", server.requests[0].prompts[0])


@pytest.mark.parametrize("known", ["from app_config import Base as Config", "from app_config import Live as Config"])
def test_a_password_that_a_class_holds_is_masked(agent, use, tmp_path, monkeypatch, known):
    (tmp_path / "app_config.py").write_text(f"class Base:\n    DB_PASSWORD = {PASSWORD!r}\nclass Live(Base): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    agent.parent.run_cell(f"{known}\nimport sys; del sys.modules['app_config']").raise_error()
    assert f"with {MASK}" in use("run_python", code="print('Logging in with', Config.DB_PASSWORD)").text


@pytest.mark.parametrize("tool", ["run_python", "insert_cell"])
def test_a_password_that_the_same_call_sets_is_masked(use, tmp_path, tool):
    (tmp_path / "note.txt").write_text(PASSWORD)
    code = "db_password = open('note.txt').read()\nprint('Logging in with', db_password)"
    assert f"with {MASK}" in use(tool, **{"code" if tool == "run_python" else "source": code}).text


def test_of_a_huge_result_only_both_ends_are_kept_and_they_are_masked(use):
    result = use("run_python", code="print(('all is well ' * 20 + 'password=Xk9q12345678zz\\n') * 15_000)").text
    kept = Path(re.search(r"search_files on ([^\s\]]+)", result)[1]).read_text()
    assert len(kept) < 2_200_000
    assert ("Xk9q" in kept, "too many to keep" in kept, MASK in kept) == (False, True, True)


SECRET_FILES = {
    "kaggle.json": '{"username":"ann","key":"fakekaggle0001"}',
    "a/b/c/.env.staging": "export API_KEY='fakestaging0002'",
    ".streamlit/secrets.toml": '[db]\npassword = "fake pass key 0003"',
    "conf/secrets.yaml": "mail:\n  api_key: fakeyaml0004",
    ".netrc": "machine key.example login ann password fakenetrc0005",
    ".pgpass": "keys.example:5432:db:ann:fakepg0006",
    ".aws/credentials": "[default]\naws_secret_access_key = /fake/0007+aB3dE5fG7hJ9kL1mN3pQ5rS7tU9v",
    "openai.key": "fakekey0008",
    ".npmrc": "//key.example/:_authToken=fakenpm0009",
    "id_rsa": "-----BEGIN RSA PRIVATE KEY-----\nAAAA\nfakeKEYbody0010aB3dE5fG7hJ9\n-----END RSA PRIVATE KEY-----",
    "my-service-account.json": '{"private_key_id": "fake0011ab3de5fa7b9c1d3e", "project_id": "sales-2024"}',
}


def test_a_search_quotes_no_value_from_any_secret_file(agent, server, tmp_path):
    for name, text in SECRET_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    agent.mode = "ask"
    server.script(calls("run_command", command="grep -rhi key . | tr '=:' '  '"), says("Done."))
    say(agent, "Where is the key?", answers=["y"])
    found = server.requests[-1].results[-1].text
    assert "fake" not in found
    assert found.count(MASK) >= len(SECRET_FILES)
    assert all(kept in found for kept in ('"ann"', "sales-2024", "keys.example"))


def test_a_secret_file_is_masked_where_no_search_of_ours_reaches(use, tmp_path, tmp_path_factory):
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules" / "kaggle.json").write_text('{"key":"fakekaggle0001"}')
    assert f'"key":"{MASK}"' in use("run_command", command="grep -rni key .").text
    (elsewhere := tmp_path_factory.mktemp("elsewhere") / "kaggle.json").write_text('{"key":"fakekaggle0002"}')
    assert f'"key":"{MASK}"' in use("run_python", code=f"print(open({str(elsewhere)!r}).read())").text


def test_a_secret_file_that_appears_or_changes_is_read_again(use, tmp_path):
    (tmp_path / "deep").mkdir()
    for key in ("fakekaggle0001", "fakekaggle00002"):
        (tmp_path / "deep" / "kaggle.json").write_text(f'{{"key":"{key}"}}')
        assert use("run_command", command="grep -rh key .").text == f'{{"key":"{MASK}"}}'


def test_names_that_only_sound_secret_are_shown(agent, use):
    frame = {"insulin_secretion": ["low"], "boarding_pass": ["AB1234XY"], "token": ["the"], "password": ["hunter2"]}
    agent.parent.user_ns.update(df=pd.DataFrame(frame), boarding_pass="CD5678ZZ", secretary="Ann")
    assert "'low' | 'AB1234XY' | 'the' | <hidden as a secret>" in use("inspect_variable", name="df").text
    assert "'low'" in use("inspect_variable", name="df.insulin_secretion").text
    assert "hunter2" not in use("inspect_variable", name="df.password").text
    assert "CD5678ZZ" in use("inspect_variable", name="boarding_pass").text
    assert "Ann" in use("inspect_variable", name="secretary").text


def test_ordinary_variables_and_code_make_no_masks():
    secrets = Secrets()
    variables = {"key": "data/2024/sales_01.csv", "token": "internationalization", "pad_token": "<|endoftext|>"}
    variables |= {"pw": "petal_width", "pwd": "/srv/work", "password_col": "pw_hash", "secret_name": "prod-db-2024"}
    variables |= {"token_url": "https://a.example/oauth2/token", "password": "postgres", "sort_key": "order_2024_q1"}
    secrets.learn_kernel(variables)
    code = """connect(host=host, password=password, token=tokens[0], api_key=os.environ["API_KEY"])
        password = getpass("Password: "); odbc = "UID=" + user + ";PWD=" + password + ";"; f"a=1;PWD={password}"
        df.rename(columns={"password": "pw_hash"}); secret = args.secret; password: str = None
        ENV_API_KEY = "MY_API_KEY"
        if password == "": max_tokens=100000; token_pattern="[a-z]+"; {"token": "covid19"}"""
    text = "\n".join([*variables.values(), code])
    assert secrets.masked(text) == text


@pytest.mark.parametrize(
    ("variables", "text"),
    [
        ({"password": "sunshine"}, "('ann', '@@')"),
        ({"password": 20240817}, "ann @@"),
        ({"pw": "abc1"}, "Server=db;PWD=@@;"),
        ({"pw": "abcd"}, "password: @@"),
        ({"headers": {"Authorization": "Bearer fake0001"}}, "sent @@"),
        ({"unused": "tr0ub4dor&3"}, "connect(user='ann', password='@@')"),
        ({"unused": "tr0ub4dor"}, "host=db password=@@ port=1"),
        ({"unused": "fake0001"}, "https://a.example/?api_key=@@&page=2"),
        ({"unused": "fake0001"}, "private_key = '@@'"),
        ({"unused": "fake0001"}, '{"accessKey": "@@", "key": "fake0002", "sort_key": "fake0003"}'),
        ({"unused": "fake0001"}, "LICENSE_KEY='@@'"),
    ],
)
def test_weak_and_unlearnt_passwords_are_masked_too(variables, text):
    secrets = Secrets()
    secrets.learn_kernel(variables)
    [value] = variables.values()
    value = "fake0001" if isinstance(value, dict) else str(value)
    assert secrets.masked(text.replace("@@", value)) == text.replace("@@", MASK)


def test_the_start_of_a_password_that_was_cut_short_is_masked(agent, use):
    password = "fake!pass#word-" * 5
    agent.parent.user_ns.update(password=password, df=pd.DataFrame({"login": [f"ann/{password}"]}))
    assert "fake!" not in use("run_python", code="df").text + use("inspect_variable", name="df").text


def test_a_mask_hides_no_command_from_an_approval(agent, server):
    agent.mode = "ask"
    agent.parent.user_ns["password"] = "&& echo unseen"
    command = "true && echo unseen; true ?password=abc;touch${IFS}x"
    server.script(calls("run_command", command=command), says("Done."))
    [question] = say(agent, "Go.", answers=["n"]).questions
    assert question.rows[0].detail == command.replace("abc", MASK)
