"""A dbt project and its ops.yml, as a graph, selections and cadences."""
