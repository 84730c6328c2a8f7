"""The magic and the views that draw a turn."""
