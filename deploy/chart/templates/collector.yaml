{{- $shards := include "clustertrace.shards" . -}}
apiVersion: apps/v1
{{- if $shards }}
kind: StatefulSet
metadata:
  {{- $metadata := include "clustertrace.metadata" (list . "collector") | fromYaml }}
  {{- set $metadata "name" (include "clustertrace.statefulSet" .) | toYaml | nindent 2 }}
spec:
  replicas: {{ int .Values.collector.shards }}
  serviceName: {{ include "clustertrace.name" . }}-shards
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        {{- include "clustertrace.claim" . | nindent 8 }}
{{- else }}
kind: Deployment
metadata:
  {{- include "clustertrace.metadata" (list . "collector") | nindent 2 }}
spec:
  # One collector at a time serves the volume. The agents spool in between.
  replicas: 1
  strategy:
    type: Recreate
{{- end }}
  selector:
    matchLabels:
      {{- include "clustertrace.selector" (list . "collector") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "clustertrace.selector" (list . "collector") | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: collector
    spec:
      {{- include "clustertrace.pod" . | nindent 6 }}
      {{- if .Values.prometheus.enabled }}
      serviceAccountName: {{ include "clustertrace.name" . }}-collector
      {{- end }}
      {{- with .Values.collector.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.collector.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $shards }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "clustertrace.selector" (list . "collector") | nindent 14 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: collector
          {{- include "clustertrace.image" . | nindent 10 }}
          command: [collector, serve]
          args:
            - --dir=/data/jobs
            - --listen=:7317
            - --http=:7318
            - --keep-for={{ .Values.collector.keepFor }}
            - --keep-size={{ .Values.collector.keepSize }}
            {{- with $shards }}
            - --shards={{ . }}
            - --shard=$(POD_NAME)
            {{- end }}
            {{- range .Values.collector.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "clustertrace.env" . | nindent 12 }}
            {{- if .Values.tls.existingSecret }}
            {{- include "clustertrace.certificate" . | nindent 12 }}
            - name: CLUSTERTRACE_TLS_MUTUAL
              value: {{ empty .Values.tls.agentSecret | ternary "no" "yes" | quote }}
            {{- end }}
            {{- if $shards }}
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- end }}
            - name: TMPDIR
              value: /tmp
          ports:
            - {name: events, containerPort: 7317, protocol: TCP}
            - {name: pings, containerPort: 7317, protocol: UDP}
            - {name: http, containerPort: 7318, protocol: TCP}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # A restart would not help a collector that is only full.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.collector.resources | nindent 12 }}
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tmp
              mountPath: /tmp
            {{- if .Values.tls.existingSecret }}
            - name: tls
              mountPath: /etc/clustertrace/tls
              readOnly: true
            {{- end }}
        {{- if .Values.prometheus.enabled }}
        - name: hand-over
          {{- include "clustertrace.image" . | nindent 10 }}
          command:
            - bash
            - -c
            - |
              {{- .Files.Get "hand-over.sh" | trim | replace "\n\n" "\n" | nindent 14 }}
          env:
            {{- include "clustertrace.token" . | nindent 12 }}
            - name: NAMESPACE
              value: {{ quote .Release.Namespace }}
            - name: SECRET
              value: {{ include "clustertrace.name" . }}-prometheus
            {{- if include "clustertrace.hasPodMonitor" . }}
            - name: POD_MONITOR
              value: {{ include "clustertrace.name" . }}-collector
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 128Mi}
          # The collector's own container gets no access to the API server.
          volumeMounts:
            - name: account
              mountPath: /account
              readOnly: true
        {{- end }}
      volumes:
        {{- if not $shards }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.collector.storage.existingClaim | default (printf "%s-data" (include "clustertrace.name" .)) | quote }}
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if .Values.prometheus.enabled }}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
        {{- end }}
