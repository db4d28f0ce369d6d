# For a Grafana that has no Prometheus yet. The dashboards let you pick any.
---
apiVersion: 1
datasources:
  - name: Tunic
    uid: tunic
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 30s
