"""Notebooks: the one that is open in a page, and closed ones on disk."""
