from dbt.adapters.duckdb.plugins import BasePlugin


class Plugin(BasePlugin):
    """A dbt-duckdb plugin, for a profile to name."""
