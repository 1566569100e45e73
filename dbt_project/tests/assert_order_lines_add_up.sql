-- Reads every order ever placed. It guards the logic, so it runs on pull requests only.
{{ config(tags=['cicd']) }}

with line_totals as (
    select order_id, sum(line_amount) as line_total
    from {{ ref('ads_order_lines') }}
    group by order_id
)

select orders.order_id, orders.order_amount, line_totals.line_total
from {{ ref('ads_orders') }} as orders
left join line_totals on line_totals.order_id = orders.order_id
where orders.order_amount <> coalesce(line_totals.line_total, 0)
