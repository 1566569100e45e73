select
    id as payment_id,
    order_id,
    method as payment_method,
    {{ cents_to_money('amount_cents') }} as amount,
    _loaded_at as loaded_at
from {{ source('raw', 'payments') }}
