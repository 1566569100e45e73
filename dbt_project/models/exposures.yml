exposures:
  - name: sales_exec_dashboard
    label: Executive sales dashboard
    description: Sales, products and traffic, for the Monday trading meeting.
    type: dashboard
    maturity: high
    url: https://bi.example.com/dashboards/sales-exec
    owner: {name: Sales analytics, email: sales-analytics@example.com}
    config:
      meta:
        ops:
          # The dashboard takes its extract at this time, so its models are built just before.
          refresh: "0 8 * * 1"
    depends_on:
      - ref('fact_daily_sales')
      - ref('fact_daily_traffic')
      - ref('fact_weekly_product_sales')
      - ref('dim_customer_history')
      - ref('dim_products')
      - ref('dim_stores')
      - ref('ads_channel_attribution')

  - name: live_sales_monitor
    label: Live sales monitor
    description: Sales by the hour. Nothing behind it has a cadence, so it follows its data.
    type: dashboard
    maturity: medium
    url: https://bi.example.com/dashboards/live-sales
    owner: {name: Sales analytics, email: sales-analytics@example.com}
    depends_on:
      - ref('fact_hourly_sales')
      - ref('dim_stores')
      - ref('ads_store_payments')
