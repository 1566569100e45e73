models:
  - name: stg_customers
    description: One row for each customer, as they are now.
    columns:
      - name: customer_id
        data_tests: [not_null, unique]
