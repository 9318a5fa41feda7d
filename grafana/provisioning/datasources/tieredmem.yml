apiVersion: 1

datasources:
  - name: tieredmem
    uid: tieredmem-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Must equal Prometheus's scrape_interval: Grafana works out the window of every rate from it.
      timeInterval: 5s
