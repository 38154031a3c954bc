"""The mechanisms of `after` and `wait_for`, which `services`, `receivers` and Beat call."""
