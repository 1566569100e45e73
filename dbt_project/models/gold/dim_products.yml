models:
  - name: dim_products
    description: One row for each product.
    columns:
      - name: product_id
        data_type: integer
        data_tests: [not_null, unique]
      - name: product_name
        data_type: text
      - name: category
        data_type: text
      - name: list_price
        data_type: numeric(16, 2)
        data_tests: [not_negative]
