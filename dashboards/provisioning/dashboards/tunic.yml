---
apiVersion: 1
providers:
  - name: tunic
    folder: Tunic
    type: file
    options:
      path: /var/lib/grafana/dashboards/tunic
