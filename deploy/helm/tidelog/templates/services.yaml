# Gives each pod its name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tidelog.name" . }}-nodes
  labels: {{- include "tidelog.nodeLabels" . | nindent 4 }}
spec:
  clusterIP: None
  # The nodes have to find each other before any of them can be ready.
  publishNotReadyAddresses: true
  selector: {{- include "tidelog.nodeLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc}
    - {name: peer, port: 7471, targetPort: peer}
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: http, port: 7480, targetPort: http}
---
# Leads a client's first connection to a node that is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tidelog.name" . }}
  labels: {{- include "tidelog.nodeLabels" . | nindent 4 }}
spec:
  # A session of the console belongs to one node.
  sessionAffinity: ClientIP
  selector: {{- include "tidelog.nodeLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc}
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: http, port: 7480, targetPort: http}
