select customer_id, email
from {{ ref('dim_customers') }}
where email is null or email not like '%_@_%._%'
