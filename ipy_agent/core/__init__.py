"""The types and small helpers that every other part uses. They import neither IPython nor an SDK."""
