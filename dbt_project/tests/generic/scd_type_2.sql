{# Each version ends where the next begins, and only the last is open. #}
{% test scd_type_2(model, key, valid_from, valid_to) %}

with versions as (
    select
        {{ key }},
        {{ valid_from }} as valid_from,
        {{ valid_to }} as valid_to,
        lead({{ valid_from }}) over (partition by {{ key }} order by {{ valid_from }}) as next_from
    from {{ model }}
)

select * from versions
where valid_to is distinct from next_from or valid_to <= valid_from

{% endtest %}
