"""Real servers and small dbt projects for tests."""
