"""Change signals: DuckDB, PostgreSQL and any other adapter."""
