models:
  - name: fact_weekly_product_sales
    description: One row for each product and week in which it sold.
    config:
      tags: [weekly]
    columns:
      - name: week_start
        data_type: date
        data_tests: [not_null]
      - name: product_id
        data_type: integer
      - name: units
        data_type: integer
      - name: revenue
        data_type: numeric(16, 2)
        data_tests: [not_negative]
