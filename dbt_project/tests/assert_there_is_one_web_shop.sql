select count(*) as web_shops
from {{ ref('dim_stores') }}
where store_name = 'Web shop'
having count(*) <> 1
