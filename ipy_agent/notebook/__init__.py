"""Notebooks: the protocol in `base.py`, one file for each way to reach a notebook, and replay without the agent."""
