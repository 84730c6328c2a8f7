"""Messages, events, tools and the loop. Imports neither IPython nor an SDK."""
