# Start the schedules and the sensor as soon as Dagster loads.
automation: true
timezone: UTC

jobs:
  sales_dashboard_daily:
    selector: sales_dashboard_daily
    cron: "30 5 * * *"
    fail_fast: true
  sales_dashboard_weekly:
    selector: sales_dashboard_weekly
    cron: "0 6 * * 1"
    vars: {window_days: 30}
