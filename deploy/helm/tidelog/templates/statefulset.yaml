{{- $name := include "tidelog.name" . }}
{{- $host := printf "$(POD_NAME).%s" (include "tidelog.domain" .) }}
{{- $advertised := .Values.advertisedHost | default $host }}
{{- $scheme := ternary "HTTP" "HTTPS" .Values.plaintext -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "tidelog.nodeLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # No node is ready without a majority, so a pod must not wait for the one before it.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  # This gives caches of DNS time to learn a new pod's address before the next pod stops.
  minReadySeconds: 30
  # Scaling down by mistake must not delete copies.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {{- include "tidelog.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tidelog.nodeLabels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "tidelog.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      affinity:
        podAntiAffinity:
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "tidelog.nodeLabels" . | nindent 18 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "tidelog.nodeLabels" . | nindent 20 }}
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: {{ .Values.rackLabel | default "topology.kubernetes.io/zone" }}
          maxSkew: 1
          whenUnsatisfiable: {{ if .Values.rackLabel }}DoNotSchedule{{ else }}ScheduleAnyway{{ end }}
          labelSelector:
            matchLabels: {{- include "tidelog.nodeLabels" . | nindent 14 }}
      containers:
        - name: tidelog
          {{- include "tidelog.container" . | nindent 10 }}
          args:
            - serve
            {{- range $key, $value := .Values.settings }}
            {{- /* As JSON, a large number has no exponent. */}}
            - {{ printf "--set=%s=%s" $key (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: TIDELOG_CLUSTER_PEER, value: "{{ $host }}:7471"}
            - {name: TIDELOG_CLUSTER_SEEDS, value: "{{ include "tidelog.seeds" . }}"}
            - {name: TIDELOG_CLUSTER_SECRET_FILE, value: /etc/tidelog/cluster/secret}
            {{- with .Values.rackLabel }}
            - name: TIDELOG_CLUSTER_RACK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['{{ . }}']"}
            {{- end }}
            # Below the volume's root, which can hold lost+found: a restore needs an empty folder.
            - {name: TIDELOG_DATA_DIR, value: /var/lib/tidelog/data}
            - {name: TIDELOG_GRPC_LISTEN, value: "0.0.0.0:7470"}
            - {name: TIDELOG_KAFKA_LISTEN, value: "0.0.0.0:9092"}
            - {name: TIDELOG_HTTP_LISTEN, value: "0.0.0.0:7480"}
            - {name: TIDELOG_GRPC_ADVERTISED, value: "{{ $advertised }}:7470"}
            - {name: TIDELOG_KAFKA_ADVERTISED, value: "{{ $advertised }}:9092"}
            - {name: TIDELOG_AUTH_ADMIN_PASSWORD_FILE, value: /etc/tidelog/admin/password}
            - {name: TIDELOG_LOG_FORMAT, value: json}
            # TIDELOG_BROKER and TIDELOG_TLS_CA are for commands that `kubectl exec` runs.
            - {name: TIDELOG_BROKER, value: "{{ $host }}:7470"}
            {{- if not .Values.plaintext }}
            - {name: TIDELOG_TLS_CA, value: /etc/tidelog/tls/ca.crt}
            - {name: TIDELOG_TLS_CERT_FILE, value: /etc/tidelog/tls/tls.crt}
            - {name: TIDELOG_TLS_KEY_FILE, value: /etc/tidelog/tls/tls.key}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: peer, containerPort: 7471}
            - {name: kafka, containerPort: 9092}
            - {name: http, containerPort: 7480}
          # A node answers nothing while it recovers or waits for a majority. A restart helps with
          # neither, so this probe never gives up. It only holds the liveness probe back.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2147483647
          # This fails until the node's copies are in sync, which is when the next node may stop.
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # This passes on a node that is catching up or has lost its majority.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/tidelog}
            - {name: cluster, mountPath: /etc/tidelog/cluster, readOnly: true}
            - {name: admin, mountPath: /etc/tidelog/admin, readOnly: true}
            {{- if not .Values.plaintext }}
            # With no subPath, so that a renewed certificate reaches the running node.
            - {name: tls, mountPath: /etc/tidelog/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: cluster
          secret:
            secretName: {{ required "set secrets.cluster to the Secret that has the cluster's secret" .Values.secrets.cluster | quote }}
            items: [{key: secret, path: secret}]
            defaultMode: 0440
        - name: admin
          secret:
            secretName: {{ required "set secrets.admin to the Secret that has the first admin's password" .Values.secrets.admin | quote }}
            items: [{key: password, path: password}]
            defaultMode: 0440
        {{- if not .Values.plaintext }}
        - name: tls
          secret:
            secretName: {{ include "tidelog.tlsSecret" . }}
            defaultMode: 0440
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec: {{- include "tidelog.claim" .Values.storage | nindent 8 }}
