"""The tools that the model can call, and the executor that runs each call."""
