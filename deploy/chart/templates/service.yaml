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
