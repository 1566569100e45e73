models:
  - name: stg_products
    description: One row for each product.
    columns:
      - name: product_id
        data_tests: [not_null, unique]
