{# Creates and fills the raw tables that are missing: 90 days of trade. Otherwise writes nothing. #}
{% macro create_raw_tables() %}
{% set this_hour = "date_trunc('hour', " ~ utc_now() ~ ")" %}
begin;
{% if target.type == 'postgres' %}
-- Runs that start together take turns.
select pg_advisory_xact_lock(hashtext('retail.raw'));
{% endif %}
create schema if not exists raw;

create table if not exists raw.stores as
select * from (
    values (1, 'Web shop', 'DE'), (2, 'Berlin', 'DE'), (3, 'Paris', 'FR'), (4, 'Toronto', 'CA')
) as stores (id, name, country);

create table if not exists raw.products as
select products.*, {{ this_hour }} as _loaded_at from (
    values
        (1, 'Espresso beans', 'coffee', 1290),
        (2, 'Filter blend', 'coffee', 990),
        (3, 'Decaf', 'coffee', 1090),
        (4, 'Sencha', 'tea', 750),
        (5, 'Earl Grey', 'tea', 590),
        (6, 'Hand grinder', 'equipment', 4900),
        (7, 'Kettle', 'equipment', 6500)
) as products (id, name, category, price_cents);

create table if not exists raw.customers as
select
    id,
    'customer' || id || '@example.com' as email,
    {{ pick(['DE', 'FR', 'NL', 'CA', 'US'], 'id') }} as country,
    {{ this_hour }} - (100 + id) * interval '1 day' as updated_at,
    {{ this_hour }} as _loaded_at
from {{ numbers(1, 60) }};

create table if not exists raw.orders as
{{ order_rows(numbers(1, 720), this_hour ~ " - (721 - id) * interval '3 hours'", this_hour) }};

create table if not exists raw.order_items as
{{ order_item_rows() }};

create table if not exists raw.payments as
{{ payment_rows() }};

create table if not exists raw.page_views as
{{ page_view_rows(numbers(1, 2160), this_hour ~ " - (2161 - id) * interval '1 hour'", this_hour) }};

commit;
{% endmacro %}
