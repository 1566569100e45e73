select
    id as store_id,
    name as store_name,
    country as country_code
from {{ source('raw', 'stores') }}
