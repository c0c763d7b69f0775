{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "clustertrace.metadata" (list . "collector") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "clustertrace.selector" (list . "collector") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "clustertrace.selector" (list . "agent") | nindent 14 }}
        {{- if include "clustertrace.shards" . }}
        - podSelector:
            matchLabels:
              {{- include "clustertrace.selector" (list . "collector") | nindent 14 }}
        {{- end }}
        {{- with .Values.networkPolicy.agentsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        - {port: 7317, protocol: TCP}
        - {port: 7317, protocol: UDP}
    {{- /* A rule with an empty list would admit everyone. */}}
    {{- with .Values.networkPolicy.httpFrom }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - {port: 7318, protocol: TCP}
    {{- end }}
{{- end }}
