STEP_TYPES = {
    "remove_duplicates": f"{__name__}.rows:RemoveDuplicates",
    "sort": f"{__name__}.rows:Sort",
}
