models:
  - name: ads_store_payments
    description: >
      One row for each store, with a column for each payment method in the data. A new method
      changes the SQL, so this view is rebuilt when one appears.
    columns:
      - name: store_id
        data_tests:
          - not_null
          - unique
          - relationships:
              arguments: {to: ref('stg_stores'), field: store_id}
