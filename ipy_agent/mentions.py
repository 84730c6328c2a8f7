"""The message for a prompt, with what the user attached by @name and the data files that it names."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ipy_agent.core.magic_syntax import CELL_MENTION
from ipy_agent.core.messages import Prompt, ToolCall
from ipy_agent.data import summarize_variables
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.paths import PathRules, expand_home, resolve
from ipy_agent.tools.catalog import built_in_tools
from ipy_agent.tools.data_files import TABLE_SUFFIX, is_data_file
from ipy_agent.tools.executor import Executor

MAX_ATTACHMENTS = 10
_MAX_MENTIONS = 1000
_MAX_NAMED_FILES = 50  # names of data files that are looked up on the disk
_LONGEST_NAME = 300
_MAX_SEARCHED = 10_000  # characters, for the names of other files
# Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean, which put no space around an @name.
_UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\uac00-\ud7af\uff66-\uff9f]"
_PATH = r"(?:[A-Za-z]:(?=[\\/]))?[\w~./\\-]{1,500}" if os.name == "nt" else r"[\w~./-]{1,500}"
_MENTION = re.compile(rf"""@(?:(?<![\w@/]@)|(?<={_UNSPACED}@))(?:"([^"\n]{{1,500}})"|({_PATH}))""")
_FILE_NAME = re.compile(r"(?<![\w~./-])[\w~./-]{1,300}\.[A-Za-z]\w{0,9}\b")
_TEXT_SUFFIXES = (".py", ".sh", ".sql", ".txt", ".md", ".toml", ".yaml", ".yml")  # of a file that may be asked for
_NAME_START = re.compile(rf"(?:(?<![\w./~\\-])|(?<={_UNSPACED}))\S")


def build_prompt(text: str, executor: Executor, notes: Sequence[str] = (), *, named_files: bool = False) -> Prompt:
    """The message for what the user typed, with `notes` and the attachments before it, redacted.

    Each @name is read by the tool that the model would use, and so needs the same permission. With `named_files`,
    data files that the text merely names are read too, but only those that need no approval.
    """
    calls: dict[str, ToolCall] = {}
    if cell_ids := list(dict.fromkeys(CELL_MENTION.findall(text))):
        calls["cells"] = ToolCall("", "read_notebook", {"cell_ids": cell_ids})
    for quoted, unquoted in _MENTION.findall(CELL_MENTION.sub("", text))[:_MAX_MENTIONS]:
        names = [quoted] if quoted else _possible_names(unquoted)
        if len(calls) < MAX_ATTACHMENTS + bool(cell_ids) and (found := _call_that_reads(names, executor.context.shell)):
            calls[found[0]] = found[1]
    calls = {f"@{name}": call for name, call in calls.items()}
    if named_files:
        seen = {resolve(call.arguments["path"]) for call in calls.values() if call.name == "read_file"}
        for name in _named_data_files(text, executor.context.paths, seen)[: max(MAX_ATTACHMENTS - len(calls), 0)]:
            calls[name] = ToolCall("", "read_file", {"path": name})
    results = {name: executor.run(call, built_in_tools()).result for name, call in calls.items()}
    attachments = [f"<attached {name}>\n{result.text}\n</attached>" for name, result in results.items()]
    images = tuple(image for result in results.values() for image in result.images)
    return executor.context.redactor.prompt(Prompt(text, "\n".join(filter(None, [*notes, *attachments])), images))


def is_about_data(text: str, shell: Shell) -> bool:
    """Whether a table is named or loaded, and no other file is named. Call it on the main thread."""
    names = (name for name in _FILE_NAME.findall(text[:_MAX_SEARCHED]) if not TABLE_SUFFIX.search(name))
    if any(name.endswith(_TEXT_SUFFIXES) or os.path.isfile(expand_home(name)) for name in names):  # noqa: PTH113
        return False
    return bool(TABLE_SUFFIX.search(text)) or any(each.is_shaped for each in summarize_variables(shell).values())


def _named_data_files(text: str, paths: PathRules, seen: set[Path]) -> list[str]:
    """A name may hold spaces, so each possible start is tried on the disk, the earliest first."""
    names = []
    for suffix in islice(TABLE_SUFFIX.finditer(text), _MAX_NAMED_FILES):
        line_start = max(text.rfind("\n", 0, suffix.start()) + 1, suffix.start() - _LONGEST_NAME)
        for start in _NAME_START.finditer(text, line_start, suffix.start()):
            name = text[start.start() : suffix.end()]
            if os.path.isfile(expand_home(name)):  # noqa: PTH113
                file = resolve(name)
                if file not in seen and is_data_file(file) and not paths.concern(file, writing=False):
                    names.append(name)
                seen.add(file)
                break
    return names


def _possible_names(mention: str) -> list[str]:
    """Longest first. In a script without spaces the name may end at any letter."""
    ends = [len(mention), *(found.start() for found in re.finditer(_UNSPACED, mention[:100]))]
    return [name for end in sorted(ends, reverse=True) if (name := mention[:end].rstrip(".-"))]


def _call_that_reads(names: list[str], shell: Shell) -> tuple[str, ToolCall] | None:
    """The first of `names` that is a file, else a variable, else a folder, and the call that reads it."""
    paths = {name: expand_home(name) for name in names}
    for name in names:
        if os.path.isfile(paths[name]):  # noqa: PTH113 (Path's raises for too long a name)
            return name, ToolCall("", "read_file", {"path": name})
    for name in names:
        if name.partition(".")[0] in shell.user_ns and not re.search(rf"\.[ -~]+{_UNSPACED}", name):
            return name, ToolCall("", "inspect_variable", {"name": name})
    for name in names:
        if os.path.isdir(paths[name]):  # noqa: PTH112
            return name, ToolCall("", "list_files", {"path": name})
    return None
