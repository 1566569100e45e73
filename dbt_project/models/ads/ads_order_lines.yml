models:
  - name: ads_order_lines
    description: One row for each product in an order, with the order's date and status.
    columns:
      - name: order_item_id
        data_tests: [not_null, unique]
      - name: product_id
        data_tests:
          - relationships:
              arguments: {to: ref('stg_products'), field: product_id}
