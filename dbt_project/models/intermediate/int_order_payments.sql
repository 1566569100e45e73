select
    order_id,
    sum(amount) as paid_amount,
    max(loaded_at) as loaded_at
from {{ ref('stg_payments') }}
group by order_id
