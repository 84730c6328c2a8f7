"""The providers that we know, in the order in which a default is looked for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    label: str
    base_url: str = ""
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    models: tuple[str, ...] = ()  # the default first; any other id may be named too
    needs_key: bool = False
    sdk: str = "openai"


CATALOG = {
    "anthropic": Provider(
        "Anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("claude-opus-5-6", "claude-opus-5-5", "claude-sonnet-5-6", "claude-haiku-5-5", "claude-fable-5-2"),
        needs_key=True,
        sdk="anthropic",
    ),
    "openai": Provider(
        "OpenAI",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6.1-terra", "gpt-6-luna"),
        needs_key=True,
    ),
    "gemini": Provider(
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        models=("gemini-3.8-flash",),
        needs_key=True,
    ),
    "groq": Provider(
        "Groq",
        "https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        models=("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
        needs_key=True,
    ),
    "ollama": Provider("Ollama", "http://localhost:11434/v1", key_variables=("OLLAMA_API_KEY",)),
    "compatible": Provider("the compatible server", key_variables=("IPY_AGENT_COMPATIBLE_KEY",)),
    "local": Provider("the local model"),
}

PROVIDERS = tuple(CATALOG)
KEY_VARIABLES = tuple(variable for provider in CATALOG.values() for variable in provider.key_variables)
