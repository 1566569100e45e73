"""The only place that touches dbt's private names."""
