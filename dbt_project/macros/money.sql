{# Money is decimal throughout, so sums are exact and the same on every run. #}
{% macro money(amount) -%}
    cast({{ amount }} as numeric(16, 2))
{%- endmacro %}


{% macro cents_to_money(cents) -%}
    {{ money(cents ~ " * 0.01") }}
{%- endmacro %}
