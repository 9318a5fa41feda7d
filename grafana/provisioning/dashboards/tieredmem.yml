apiVersion: 1

providers:
  - name: tieredmem
    type: file
    options:
      path: /var/lib/grafana/dashboards/tieredmem
