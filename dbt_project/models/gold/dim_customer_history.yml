models:
  - name: dim_customer_history
    description: One row for each period in which a customer lived in one place (type 2).
    config:
      tags: [daily]
    data_tests:
      - scd_type_2:
          name: dim_customer_history_is_type_2
          arguments: {key: customer_id, valid_from: valid_from, valid_to: valid_to}
    columns:
      - name: customer_version_id
        data_type: text
        data_tests: [not_null, unique]
      - name: customer_id
        data_type: integer
      - name: country_name
        data_type: text
      - name: region
        data_type: text
      - name: valid_from
        data_type: timestamp
      - name: valid_to
        data_type: timestamp
        description: Null for the current version.
