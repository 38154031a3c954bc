"""Times pages, API calls and commands over a filled installation: `python -m benchmarks.interfaces`."""
