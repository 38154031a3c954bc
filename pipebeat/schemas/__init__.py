"""The output schemas of `--json` and the REST API. Their class and field names are public.

If a schema's content depends on the viewer, its `from_model` requires an `Actor` and applies the redaction.
"""
