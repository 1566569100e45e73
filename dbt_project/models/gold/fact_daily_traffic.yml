models:
  - name: fact_daily_traffic
    description: One row for each channel and day with a page view.
    config:
      tags: [daily]
    columns:
      - name: view_date
        data_type: date
        data_tests: [not_null]
      - name: channel
        data_type: text
        data_tests:
          - accepted_values:
              arguments: {values: [search, direct, email, social]}
      - name: page_views
        data_type: integer
        data_tests: [not_negative]
      - name: visitors
        data_type: integer
