{{- if not (or .Values.collector.storage.existingClaim (include "clustertrace.shards" .)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "clustertrace.metadata" (list . "data") | nindent 2 }}
  annotations:
    # The timelines outlive the release.
    helm.sh/resource-policy: keep
spec:
  {{- include "clustertrace.claim" . | nindent 2 }}
{{- end }}
