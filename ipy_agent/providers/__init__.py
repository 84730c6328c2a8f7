"""Models, behind `core.model.Model`. Importing this package imports no SDK."""

from ipy_agent.providers.catalog import KEY_VARIABLES, PROVIDERS
from ipy_agent.providers.connection import Connection
from ipy_agent.providers.keys import FromDotenv, from_dotenv, known_keys, save_key
from ipy_agent.providers.models import open_model, require_usable, resolve_model, usable_models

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
