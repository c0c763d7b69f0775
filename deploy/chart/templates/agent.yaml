{{- if .Values.agent.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "clustertrace.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "clustertrace.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # One daemon at a time serves a node's directory.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "clustertrace.selector" (list . "agent") | nindent 8 }}
    spec:
      {{- include "clustertrace.pod" . | nindent 6 }}
      {{- if .Values.agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if .Values.agent.nodeSelector }}
      nodeSelector:
        {{- toYaml .Values.agent.nodeSelector | nindent 8 }}
      {{- else if .Values.agent.gpuNodeLabels }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range .Values.agent.gpuNodeLabels }}
              - matchExpressions:
                  - key: {{ quote . }}
                    operator: Exists
              {{- end }}
      {{- end }}
      {{- with .Values.agent.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          {{- include "clustertrace.image" . | nindent 10 }}
          command: [gpuagent, --daemon]
          args:
            - --dir=/clustertrace
            - --spool=/var/lib/clustertrace
            - --collector={{ include "clustertrace.collectorHost" . }}:7317
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "clustertrace.env" . | nindent 12 }}
            {{- if .Values.tls.agentSecret }}
            {{- $_ := required "tls.agentSecret needs tls.existingSecret" .Values.tls.existingSecret }}
            {{- include "clustertrace.certificate" . | nindent 12 }}
            {{- end }}
            # NVIDIA's runtime then provides NVML, without allotting a GPU.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # A ring is private to the user of its pod.
              add: [DAC_OVERRIDE]
          readinessProbe:
            exec:
              command: [gpuagent, --daemon, --check, --dir=/clustertrace]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [gpuagent, --daemon, --check, --dir=/clustertrace]
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.agent.resources | nindent 12 }}
          volumeMounts:
            - name: shared
              mountPath: /clustertrace
            - name: spool
              mountPath: /var/lib/clustertrace
            {{- if .Values.tls.existingSecret }}
            - name: tls
              mountPath: /etc/clustertrace/tls
              readOnly: true
            {{- end }}
      volumes:
        - name: shared
          hostPath:
            path: {{ quote .Values.agent.hostPath }}
            type: DirectoryOrCreate
        - name: spool
          hostPath:
            path: {{ quote .Values.agent.spoolHostPath }}
            type: DirectoryOrCreate
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ $.Values.tls.agentSecret | default . | quote }}
            {{- if not $.Values.tls.agentSecret }}
            # The collector's key stays off the nodes.
            items:
              - key: ca.crt
                path: ca.crt
            {{- end }}
        {{- end }}
{{- end }}
