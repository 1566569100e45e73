models:
  - name: dim_customers
    description: One row for each customer, with its country and sales region.
    columns:
      - name: customer_id
        data_type: integer
        data_tests: [not_null, unique]
      - name: email
        data_type: text
      - name: country_name
        data_type: text
      - name: region
        data_type: text
        data_tests: [not_null]
