# Has the Prometheus Operator scrape the collector of deploy/clustertrace.yaml, which cannot hold
# this since not every cluster knows the kind. Apply it once the collector runs. The chart makes its
# own.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: clustertrace-collector
  namespace: clustertrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: clustertrace
      app.kubernetes.io/instance: clustertrace
      app.kubernetes.io/component: collector
  podMetricsEndpoints:
    - port: http
      scheme: https
      authorization:
        credentials: {name: clustertrace-prometheus, key: token}
      tlsConfig:
        serverName: clustertrace
        ca:
          secret: {name: clustertrace-prometheus, key: ca.crt}
