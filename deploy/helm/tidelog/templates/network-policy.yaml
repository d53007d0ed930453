{{- if .Values.networkPolicy -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tidelog.name" . }}
  labels: {{- include "tidelog.nodeLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tidelog.nodeLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "tidelog.nodeLabels" . | nindent 14 }}
      ports: [{port: 7471}]
    # These ask for a login.
    - ports: [{port: 7470}, {port: 9092}, {port: 7480}]
{{- end }}
