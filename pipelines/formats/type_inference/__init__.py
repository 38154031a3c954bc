"""Infers numeric, date and boolean column types from text. A type is chosen only if every value matches it."""
