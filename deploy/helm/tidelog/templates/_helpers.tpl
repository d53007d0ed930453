{{/* A CronJob's name may have 52 characters, and the longest here ends in "-backup". */}}
{{- define "tidelog.name" -}}
{{- if gt (len .Release.Name) 45 }}{{ fail "the release's name may have at most 45 characters" }}{{ end -}}
{{ .Release.Name }}
{{- end }}

{{/*
The domain of the pods' names. A node listens on the address of its own name, and only the full name
is in the pod's /etc/hosts. DNS could still answer a shorter one with the previous pod's address.
*/}}
{{- define "tidelog.domain" -}}
{{ include "tidelog.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The first three pods, however many there are, so that scaling restarts no node. */}}
{{- define "tidelog.seeds" -}}
{{- range $n := until 3 -}}
{{ if $n }},{{ end }}{{ include "tidelog.name" $ }}-{{ $n }}.{{ include "tidelog.domain" $ }}:7471
{{- end }}
{{- end }}

{{- define "tidelog.image" -}}
{{ required "set image.repository to where you have pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "tidelog.tlsSecret" -}}
{{ required "set secrets.tls to the Secret that has the certificate, or set plaintext" .Values.secrets.tls | quote }}
{{- end }}

{{- define "tidelog.nodeLabels" -}}
app.kubernetes.io/name: tidelog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: node
{{- end }}

{{- define "tidelog.backupLabels" -}}
app.kubernetes.io/name: tidelog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: backup
{{- end }}

{{/* What the pods of the nodes and of the backups have in common. */}}
{{- define "tidelog.pod" -}}
# Otherwise a Service's name becomes TIDELOG_* variables, which the broker reads as settings.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise each start waits for a walk over every segment.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "tidelog.container" -}}
image: {{ include "tidelog.image" . | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a `storage` from the values. */}}
{{- define "tidelog.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests: {storage: {{ quote .size }}}
{{- end }}
