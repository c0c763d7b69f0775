apiVersion: v1
kind: Service
metadata:
  {{- include "clustertrace.metadata" (list . "collector") | nindent 2 }}
spec:
  selector:
    {{- include "clustertrace.selector" (list . "collector") | nindent 4 }}
  ports:
    - {name: events, port: 7317, targetPort: events, protocol: TCP}
    - {name: pings, port: 7317, targetPort: pings, protocol: UDP}
    - {name: http, port: 7318, targetPort: http, protocol: TCP}
{{- if include "clustertrace.shards" . }}
---
# The Service above leads to any shard, which names a node's own by one of these names.
apiVersion: v1
kind: Service
metadata:
  {{- include "clustertrace.metadata" (list . "shards") | nindent 2 }}
spec:
  clusterIP: None
  # Or a name that was looked up too early would stay unknown in the caches.
  publishNotReadyAddresses: true
  selector:
    {{- include "clustertrace.selector" (list . "collector") | nindent 4 }}
  ports:
    - {name: events, port: 7317, targetPort: events, protocol: TCP}
    - {name: pings, port: 7317, targetPort: pings, protocol: UDP}
{{- end }}
