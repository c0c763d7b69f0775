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
            {{- if .Values.agent.driverLibraries }}
            - name: LD_LIBRARY_PATH
              value: /host/nvidia
            {{- end }}
            # The pod's own sysfs has neither the node's interfaces nor any RDMA counters.
            - name: CLUSTERTRACE_SYSFS
              value: /host/sys
          securityContext:
            readOnlyRootFilesystem: true
            {{- if .Values.agent.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # A ring is private to the user of its pod.
              add: [DAC_OVERRIDE]
            {{- end }}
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
            # Not all of /sys, where the cgroups and other mounts below it would stay writable.
            {{- range list "class" "devices" }}
            - name: sys-{{ . }}
              mountPath: /host/sys/{{ . }}
              readOnly: true
            {{- end }}
            {{- if .Values.agent.driverLibraries }}
            - name: driver
              mountPath: /host/nvidia
              readOnly: true
            {{- end }}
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
        {{- range list "class" "devices" }}
        - name: sys-{{ . }}
          hostPath:
            path: /sys/{{ . }}
            type: Directory
        {{- end }}
        {{- with .Values.agent.driverLibraries }}
        - name: driver
          hostPath:
            path: {{ quote . }}
            type: Directory
        {{- end }}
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
