{{- if .Values.prometheus.enabled }}
{{- $name := printf "%s-prometheus" (include "clustertrace.name" .) }}
{{- $monitored := include "clustertrace.hasPodMonitor" . }}
# The collector's pod fills it with the read-only token and the certificate to trust.
apiVersion: v1
kind: Secret
metadata:
  {{- include "clustertrace.metadata" (list . "prometheus") | nindent 2 }}
type: Opaque
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "clustertrace.metadata" (list . "collector") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "clustertrace.metadata" (list . "collector") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [patch]
  {{- if $monitored }}
  - apiGroups: [monitoring.coreos.com]
    resources: [podmonitors]
    resourceNames: [{{ include "clustertrace.name" . }}-collector]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "clustertrace.metadata" (list . "collector") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "clustertrace.name" . }}-collector
subjects:
  - kind: ServiceAccount
    name: {{ include "clustertrace.name" . }}-collector
    namespace: {{ quote .Release.Namespace }}
{{- if $monitored }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "clustertrace.metadata" (list . "collector") | nindent 2 }}
    {{- range $key, $value := .Values.prometheus.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "clustertrace.selector" (list . "collector") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      scheme: https
      authorization:
        credentials: {name: {{ $name }}, key: token}
      tlsConfig:
        {{- if .Values.tls.existingSecret }}
        serverName: {{ .Values.tls.name | default (include "clustertrace.collectorHost" .) | quote }}
        {{- else }}
        serverName: clustertrace
        {{- end }}
        ca:
          secret: {name: {{ .Values.tls.existingSecret | default $name | quote }}, key: ca.crt}
{{- end }}
{{- end }}
