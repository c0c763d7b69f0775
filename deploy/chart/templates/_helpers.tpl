{{/* Short enough for a Service's name once "-collector" is added. */}}
{{- define "clustertrace.name" -}}
{{- $own := contains "clustertrace" .Release.Name -}}
{{- ternary .Release.Name (printf "%s-clustertrace" .Release.Name) $own | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "clustertrace.collectorHost" -}}
{{ include "clustertrace.name" . }}-collector.{{ .Release.Namespace }}.svc
{{- end }}

{{/* These two take a list of the context and a component. */}}
{{- define "clustertrace.selector" -}}
app.kubernetes.io/name: clustertrace
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "clustertrace.metadata" -}}
name: {{ include "clustertrace.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "clustertrace.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "clustertrace.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "clustertrace.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (toString (default .Chart.AppVersion .Values.image.tag)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "clustertrace.token" -}}
- name: CLUSTERTRACE_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ .Values.token.existingSecret | default (printf "%s-token" (include "clustertrace.name" .)) | quote }}
      key: token
{{- end }}

{{- define "clustertrace.env" -}}
- name: CLUSTERTRACE_HOST
  valueFrom:
    fieldRef:
      fieldPath: spec.nodeName
{{ include "clustertrace.token" . }}
{{- if .Values.tls.existingSecret }}
- name: CLUSTERTRACE_TLS_CA
  value: /etc/clustertrace/tls/ca.crt
- name: CLUSTERTRACE_TLS_NAME
  value: {{ .Values.tls.name | default (include "clustertrace.collectorHost" .) | quote }}
{{- end }}
{{- end }}

{{- define "clustertrace.certificate" -}}
- name: CLUSTERTRACE_TLS_CERT
  value: /etc/clustertrace/tls/tls.crt
- name: CLUSTERTRACE_TLS_KEY
  value: /etc/clustertrace/tls/tls.key
{{- end }}

{{/* Empty unless the chart makes one. */}}
{{- define "clustertrace.hasPodMonitor" -}}
{{- $wanted := .Values.prometheus.podMonitor }}
{{- if not (kindIs "bool" $wanted) }}
{{- $wanted = .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}
{{- end }}
{{- if $wanted }}yes{{ end }}
{{- end }}

{{/* Empty unless there are several. */}}
{{- define "clustertrace.shards" -}}
{{- $count := int .Values.collector.shards }}
{{- $name := include "clustertrace.name" . }}
{{- if or (lt $count 1) (gt $count 64) }}
{{- fail "collector.shards takes a number from 1 to 64" }}
{{- else if gt $count 1 }}
{{- if .Values.collector.storage.existingClaim }}
{{- fail "each shard gets a claim of its own, so leave collector.storage.existingClaim empty" }}
{{- end }}
{{- range $shard := until $count }}
{{- if $shard }},{{ end }}
{{- include "clustertrace.statefulSet" $ }}-{{ $shard }}.{{ $name }}-shards.{{ $.Release.Namespace }}.svc
{{- end }}
{{- end }}
{{- end }}

{{/* Its pods get a label of this name and 11 more characters, which may have 63. */}}
{{- define "clustertrace.statefulSet" -}}
{{ include "clustertrace.name" . | trunc 42 | trimSuffix "-" }}-collector
{{- end }}

{{- define "clustertrace.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.collector.storage.className }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ quote .Values.collector.storage.size }}
{{- end }}
