models:
  - name: int_order_totals
    description: One row for each order that has items, with their total.
