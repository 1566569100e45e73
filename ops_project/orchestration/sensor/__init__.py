"""The sensor: launches what is due, and keeps Dagster in step with the ledger."""
