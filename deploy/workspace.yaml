# Serves the project in DBT_PROJECT_DIR.
load_from:
  - python_module:
      module_name: ops_project.definitions
      location_name: dbt_ops
