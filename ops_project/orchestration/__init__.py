"""Dagster: assets, checks, jobs, schedules, sensors and policies."""
