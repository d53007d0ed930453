apiVersion: v1
kind: Service
metadata:
  name: tidelog
  labels:
    app.kubernetes.io/name: tidelog
    app.kubernetes.io/component: broker
spec:
  clusterIP: None
  # There is no other replica to turn to. A broker that is not ready can still take appends, and
  # its status and metrics say what is wrong.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tidelog
    app.kubernetes.io/component: broker
  ports:
    - {name: grpc, port: 7470, targetPort: grpc}
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: http, port: 7480, targetPort: http}
