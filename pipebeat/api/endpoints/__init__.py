"""The endpoints, one module per resource. Operation ids (by default, function names) and schema names are public."""
