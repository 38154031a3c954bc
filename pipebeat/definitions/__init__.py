"""Projects as YAML files: loading, validation, apply and export."""
