models:
  - name: stg_stores
    description: One row for each store, the web shop included.
    columns:
      - name: store_id
        data_tests: [not_null, unique]
