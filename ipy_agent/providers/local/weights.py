"""Get a model's GGUF file onto this machine, with the user's consent."""

import os
import shutil
from contextlib import closing
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Frontend, Notice, Question, Waiting
from ipy_agent.providers.local.child import Child
from ipy_agent.providers.local.plan import Plan, in_units
from ipy_agent.providers.local.source import HubModel, require_gguf

AGREEMENT = ("y", "yes")
SILENCE_SECONDS = 900  # progress comes every 10 MB, so this allows for 12 kB/s


def obtain(source: HubModel | Path, frontend: Frontend) -> Path:
    if isinstance(source, Path):
        return require_gguf(source)
    return source.cached() or _download(source, frontend)


def _download(model: HubModel, frontend: Frontend) -> Path:
    frontend.show(Waiting(f"Looking up {model.repository}"))
    with closing(Child("hub.look_up", repository=model.repository, choice=model.choice)) as child:
        plan_json = child.result(frontend, f"Could not look up {model.repository}", SILENCE_SECONDS)
    plan = Plan.model_validate_json(plan_json)
    _require_room(plan)
    if plan.missing_bytes():
        _require_consent(plan, frontend)
    with closing(Child("download.fetch", plan_json=plan_json)) as child:
        return Path(child.result(frontend, f"Could not get {model.repository}", SILENCE_SECONDS))


def _require_room(plan: Plan) -> None:
    folder = plan.model.folder
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if free < plan.needed_bytes():
        raise AgentError(
            f"{plan.model.repository} needs {in_units(plan.needed_bytes())} in {folder}, and only "
            f"{in_units(free)} is free. Make room, or use a GGUF file on another disk: /model local:PATH"
        )


def _require_consent(plan: Plan, frontend: Frontend) -> None:
    name, size = plan.model.repository, in_units(plan.missing_bytes())
    detail = (
        f"It needs {in_units(plan.needed_bytes())} of free disk now, and keeps {in_units(plan.kept_bytes)} "
        f"in {plan.model.folder}."
    )
    if os.environ.get("IPY_AGENT_DOWNLOAD", "").strip().lower() in AGREEMENT:
        frontend.show(Notice(f"Downloading {name} ({size}). {detail}"))
        return
    verb = "Download" if plan.missing_bytes() == plan.total_bytes else "Download the rest of"
    answer = frontend.ask(Question(f"{verb} {name} ({size}) from Hugging Face?", detail))
    if answer.choice == "nobody":
        raise AgentError(
            f"The local model {name} is a download of {size}, and nobody is here to agree to it. {detail} "
            "Set IPY_AGENT_DOWNLOAD=yes to agree beforehand."
        )
    if not answer.approved:
        raise AgentError(
            f"{name} was not downloaded. Run the prompt again to be asked again, give a key with "
            "`%agent /setkey`, or use a GGUF file that you have: `%agent /model local:PATH`."
        )
