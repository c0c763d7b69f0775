{{- if not .Values.collector.storage.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "clustertrace.metadata" (list . "data") | nindent 2 }}
  annotations:
    # The timelines outlive the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.collector.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.collector.storage.size }}
{{- end }}
