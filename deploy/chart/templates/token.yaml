{{- if not .Values.token.existingSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (printf "%s-token" (include "clustertrace.name" .)) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "clustertrace.metadata" (list . "token") | nindent 2 }}
type: Opaque
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | sha256sum | b64enc) $old | quote }}
{{- end }}
