"""What the command line and Dagster both call: one module for each practice."""
