"""Accuracy on a folder of data questions. See docs/evaluation.md."""
