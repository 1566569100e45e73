models:
  - name: stg_payments
    description: One row for each payment.
    columns:
      - name: payment_id
        data_tests: [not_null, unique]
