select
    id as customer_id,
    lower(email) as email,
    country as country_code,
    updated_at
from {{ source('raw', 'customers') }}
