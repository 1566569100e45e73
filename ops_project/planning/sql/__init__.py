"""What a piece of SQL means for reuse, found with sqlglot."""
