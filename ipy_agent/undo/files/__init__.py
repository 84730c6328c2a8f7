"""Undo for files.

Paths are plain strings in this package: making a `Path` for each entry would take longer than the scan itself.
"""
