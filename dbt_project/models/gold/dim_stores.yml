models:
  - name: dim_stores
    description: One row for each store, with its country and sales region.
    columns:
      - name: store_id
        data_type: integer
        data_tests: [not_null, unique]
      - name: store_name
        data_type: text
      - name: country_name
        data_type: text
      - name: region
        data_type: text
        data_tests: [not_null]
