models:
  - name: stg_page_views
    description: One row for each page view. Sampled outside production.
    columns:
      - name: page_view_id
        data_tests: [not_null, unique]
