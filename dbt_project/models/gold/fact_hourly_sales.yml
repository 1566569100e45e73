models:
  - name: fact_hourly_sales
    description: One row for each store and hour with a completed order.
    columns:
      - name: sales_hour
        data_type: timestamp
        data_tests: [not_null]
      - name: store_id
        data_type: integer
      - name: orders
        data_type: integer
      - name: revenue
        data_type: numeric(16, 2)
        data_tests: [not_negative]
