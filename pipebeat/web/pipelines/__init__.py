"""The pipeline list, a pipeline's page, and its actions other than editing."""
