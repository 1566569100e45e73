select order_id, order_amount, paid_amount
from {{ ref('fact_orders') }}
where paid_amount > order_amount
