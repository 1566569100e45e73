models:
  - name: stg_orders
    description: One row for each order.
    columns:
      - name: order_id
        data_tests: [not_null, unique]
      - name: order_status
        data_tests:
          - accepted_values:
              arguments: {values: [completed, returned, cancelled]}
