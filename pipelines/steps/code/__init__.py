STEP_TYPES = {
    "python": f"{__name__}.python:Python",
    "command": f"{__name__}.command:Command",
}
