select week_start
from {{ ref('fact_weekly_product_sales') }}
where extract(isodow from week_start) <> 1
