"""The models that the agent can use, each behind `core.model.Model`. Importing this package imports no SDK."""

from ipy_agent.providers.keys import FromDotenv, from_dotenv, known_keys, save_key
from ipy_agent.providers.models import open_model, require_usable, resolve_model, usable_models
from ipy_agent.providers.registry import KEY_VARIABLES, PROVIDERS, Connection

__all__ = [
    "KEY_VARIABLES",
    "PROVIDERS",
    "Connection",
    "FromDotenv",
    "from_dotenv",
    "known_keys",
    "open_model",
    "require_usable",
    "resolve_model",
    "save_key",
    "usable_models",
]
