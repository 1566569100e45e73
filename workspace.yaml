# For `dagster dev -w workspace.yaml`. Serves the project in DBT_PROJECT_DIR, or else the example.
load_from:
  - python_module:
      module_name: ops_project.definitions
      location_name: dbt_ops
