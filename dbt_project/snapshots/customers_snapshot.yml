snapshots:
  - name: customers_snapshot
    description: Every version of every customer (type 2). The shop keeps only the latest.
    relation: ref('stg_customers')
    config:
      unique_key: customer_id
      strategy: timestamp
      updated_at: updated_at
      tags: [daily]
    data_tests:
      - scd_type_2:
          name: customers_snapshot_is_type_2
          arguments: {key: customer_id, valid_from: dbt_valid_from, valid_to: dbt_valid_to}
    columns:
      - name: dbt_scd_id
        data_tests: [not_null, unique]
