"""Change signals for PostgreSQL. They need only read rights."""
