"""Profiles of data files: what tables a file holds, found in bounded time and without running the user's code."""
