models:
  - name: int_order_payments
    description: One row for each order that has payments, with their total.
