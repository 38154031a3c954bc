"""The `loads` scenario: real steps move rows from changing sources to databases and e-mail, under faults."""
