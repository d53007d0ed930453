{{- if .Values.backup.tokenSecret }}
{{- $name := include "tidelog.name" . -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-backup
  labels: {{- include "tidelog.backupLabels" . | nindent 4 }}
  annotations:
    # The backups outlive the release.
    helm.sh/resource-policy: keep
spec: {{- include "tidelog.claim" .Values.backup.storage | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-backup
  labels: {{- include "tidelog.backupLabels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      # A job that never starts would otherwise forbid all later ones.
      activeDeadlineSeconds: 43200
      template:
        metadata:
          labels: {{- include "tidelog.backupLabels" . | nindent 12 }}
        spec:
          {{- include "tidelog.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "tidelog.container" . | nindent 14 }}
              args: [backup, --to, /backups/tidelog]
              env:
                - {name: TIDELOG_BROKER, value: "{{ $name }}.{{ .Release.Namespace }}.svc:7470"}
                - name: TIDELOG_TOKEN
                  valueFrom:
                    secretKeyRef: {name: {{ quote .Values.backup.tokenSecret }}, key: token}
                {{- if not .Values.plaintext }}
                - {name: TIDELOG_TLS_CA, value: /etc/tidelog/tls/ca.crt}
                {{- end }}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 512Mi}
              volumeMounts:
                - {name: backups, mountPath: /backups}
                {{- if not .Values.plaintext }}
                - {name: tls, mountPath: /etc/tidelog/tls, readOnly: true}
                {{- end }}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: {{ $name }}-backup}
            {{- if not .Values.plaintext }}
            # The authority alone, without the nodes' key.
            - name: tls
              secret:
                secretName: {{ include "tidelog.tlsSecret" . }}
                items: [{key: ca.crt, path: ca.crt}]
            {{- end }}
{{- end }}
