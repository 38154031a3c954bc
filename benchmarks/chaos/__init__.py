"""Random faults under steady load. Run it with `python -m benchmarks.chaos`."""
