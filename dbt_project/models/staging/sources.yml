sources:
  - name: raw
    description: The shop's tables, as the loader lands them. Times are in UTC.
    config:
      loaded_at_field: _loaded_at
      freshness:
        warn_after: {count: 18, period: hour}
        error_after: {count: 26, period: hour}
    tables:
      - name: orders
        description: One row for each order.
        columns:
          - name: id
            data_tests: [unique]
      - name: order_items
        description: One row for each product in an order.
      - name: payments
        description: One row for each payment taken.
      - name: customers
        description: One row for each customer, overwritten when it changes.
      - name: page_views
        description: One row for each page that a signed-in customer viewed.
        config:
          freshness:
            # The largest table: look only at its recent end.
            filter: viewed_at >= current_date - 7
      - name: products
        description: The catalogue, which is loaded about once a month.
        config:
          freshness:
            warn_after: {count: 35, period: day}
            error_after: {count: 70, period: day}
      - name: stores
        description: Kept by hand, and never late.
        config:
          loaded_at_field: null
          freshness: null
