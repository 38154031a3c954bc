"""Column lineage: which columns contain values that a pipeline hashes or drops. The entry point is `concealment`."""
