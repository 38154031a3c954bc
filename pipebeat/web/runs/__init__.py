"""The history of runs, and a run's page."""
