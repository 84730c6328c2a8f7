"""The Agent: settings, context and commands."""
