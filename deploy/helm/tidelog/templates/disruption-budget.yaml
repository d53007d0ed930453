apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tidelog.name" . }}
  labels: {{- include "tidelog.nodeLabels" . | nindent 4 }}
spec:
  # However many nodes there are, any two of them may hold two of a partition's three copies.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tidelog.nodeLabels" . | nindent 6 }}
