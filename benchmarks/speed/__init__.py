"""The table of speed targets. Each module's `measure` yields its rows."""
