models:
  - name: ads_channel_attribution
    description: >
      One row for each order, with the last channel that its customer came through. Quarantined,
      because it credits web visits for sales in stores: no job or sensor builds it.
    config:
      tags: [daily, quarantined]
    columns:
      - name: order_id
        data_tests: [not_null, unique]
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: ref('stg_customers'), field: customer_id}
