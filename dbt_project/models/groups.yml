groups:
  - name: data_platform
    owner: {name: Data platform, email: data-platform@example.com}
  - name: sales
    owner: {name: Sales analytics, email: sales-analytics@example.com}
