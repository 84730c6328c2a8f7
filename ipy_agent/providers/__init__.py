"""The models that the agent can use, each behind `core.model.Model`. Importing this package imports no SDK."""

from ipy_agent.providers.keys import (
    FromDotenv,
    checked_spelling,
    from_dotenv,
    known_keys,
    read_colab_secrets,
    save_key,
    save_workspace,
)
from ipy_agent.providers.models import HOSTED, open_model, require_usable, resolve_model, usable_models
from ipy_agent.providers.registry import KEY_VARIABLES, PROVIDERS, Connection

__all__ = [
    "HOSTED",
    "KEY_VARIABLES",
    "PROVIDERS",
    "Connection",
    "FromDotenv",
    "checked_spelling",
    "from_dotenv",
    "known_keys",
    "open_model",
    "read_colab_secrets",
    "require_usable",
    "resolve_model",
    "save_key",
    "save_workspace",
    "usable_models",
]
