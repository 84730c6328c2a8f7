"""What an agent does, whichever front end asks: settings, turns, the log and the commands."""
