name: retail
version: "1.0.0"
profile: retail
require-dbt-version: ">=1.11.0"

flags:
  send_anonymous_usage_stats: false

# Stands in for a loader, so that the project runs on an empty warehouse.
on-run-start:
  - "{{ create_raw_tables() }}"

vars:
  # How far back a test on `__window__` looks.
  window_days: 7

models:
  retail:
    staging:
      +materialized: view
      +group: data_platform
    intermediate:
      +materialized: ephemeral
      +group: data_platform
    ads:
      +materialized: table
      +group: data_platform
    gold:
      +materialized: table
      +group: sales
      +access: public
      +contract:
        enforced: true

seeds:
  retail:
    +group: data_platform

snapshots:
  retail:
    +group: data_platform
