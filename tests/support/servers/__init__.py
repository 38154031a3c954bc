"""Real servers that tests start, on this machine only."""
