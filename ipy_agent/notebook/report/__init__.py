"""`/report` and `ipy-agent report`: a notebook as one HTML page that fetches nothing.

`contents.py` chooses what goes in. `chat.py` has what was said outside the cells, and `logs.py` what was only drawn in
outputs. `page.py` has nbconvert lay that out, and all HTML passes through `markup.py`. Only this file and `chat.py` can
be imported without the extra.
"""

import functools
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.fileio import dotenv_files, read_dotenv, save_as
from ipy_agent.core.text import encodable
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.report.chat import Exchange
from ipy_agent.safety.redaction import masked_text
from ipy_agent.safety.secrets import Secrets

_SIGNATURE = "<!DOCTYPE html>\n<!-- A report by ipy_agent. The next one of this name replaces it. -->\n"


class NothingToReport(AgentError):
    """The page would be empty."""


def write_report(
    cells: list[Cell],
    source: Path,
    target: Path,
    secrets: Secrets,
    *,
    chat: Sequence[Exchange] = (),
    language: str = "python",
) -> str:
    """Write the page, and return a summary. `source` is the notebook's file, which is not read and need not exist."""
    if target.suffix.lower() not in (".html", ".htm"):
        raise AgentError(f"A report is an HTML file. Give it a name such as {source.stem}.html.")
    if not find_spec("nbconvert"):
        raise AgentError(f"A report needs nbconvert. To get it, {install_hint('report')}.")
    from ipy_agent.notebook.report.contents import contents
    from ipy_agent.notebook.report.page import ReportPage

    if not (parts := contents(cells, chat, is_python="python" in language)):
        raise NothingToReport("There is nothing to report, so no file was written. If there should be, save first.")
    folder = source.resolve().parent
    for cell in cells:  # A notebook that was opened again holds cells that this kernel has never run.
        secrets.learn_cell(cell.source)
    secrets.learn_files(folder)
    for file in dotenv_files(folder):
        secrets.learn_variables(read_dotenv(file))
    page = ReportPage(cells, source, language, functools.partial(masked_text, secrets))
    save_as(target, encodable(_SIGNATURE + page.render(parts)).encode(), kind="report", signature=_SIGNATURE)
    return page.summary(parts)
