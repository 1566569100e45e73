"""Change signals for DuckDB."""
