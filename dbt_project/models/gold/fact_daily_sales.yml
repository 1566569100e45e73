models:
  - name: fact_daily_sales
    description: One row for each store and day with an order that was not cancelled.
    config:
      tags: [daily]
    columns:
      - name: order_date
        data_type: date
        data_tests: [not_null]
      - name: store_id
        data_type: integer
      - name: orders
        data_type: integer
      - name: revenue
        data_type: numeric(16, 2)
        data_tests: [not_negative]
      - name: refunds
        data_type: numeric(16, 2)

unit_tests:
  - name: only_completed_orders_are_revenue
    model: fact_daily_sales
    given:
      - input: ref('fact_orders')
        rows:
          - {order_date: 2026-03-02, store_id: 1, order_status: completed, order_amount: 10}
          - {order_date: 2026-03-02, store_id: 1, order_status: returned, order_amount: 4}
          - {order_date: 2026-03-02, store_id: 1, order_status: cancelled, order_amount: 99}
    expect:
      rows:
        - {order_date: 2026-03-02, store_id: 1, orders: 2, revenue: 10, refunds: 4}
