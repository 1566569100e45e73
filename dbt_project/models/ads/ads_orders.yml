models:
  - name: ads_orders
    description: One row for each order, with what it was worth and what was paid.
    columns:
      - name: order_id
        data_tests: [not_null, unique]
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: ref('stg_customers'), field: customer_id}
      - name: loaded_at
        description: When the order, its items or its payments were last loaded.
