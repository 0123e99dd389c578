apiVersion: 1
providers:
  - name: latentwatch
    type: file
    folder: latentwatch
    options: {path: /etc/latentwatch/dashboards}
