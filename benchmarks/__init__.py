"""Times dbt-ops beside plain dbt and stock dagster-dbt. Run `python -m benchmarks`."""
