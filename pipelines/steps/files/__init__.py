STEP_TYPES = {
    "read_file": f"{__name__}.read_file:ReadFile",
    "write_file": f"{__name__}.write_file:WriteFile",
}
