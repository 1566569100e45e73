"""Graph types and pure rules: no I/O, clock, dbt or Dagster."""
