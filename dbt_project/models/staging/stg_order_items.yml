models:
  - name: stg_order_items
    description: One row for each product in an order.
    columns:
      - name: order_item_id
        data_tests: [not_null, unique]
      - name: quantity
        data_tests: [not_negative]
