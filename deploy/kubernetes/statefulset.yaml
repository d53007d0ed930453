apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidelog
  labels:
    app.kubernetes.io/name: tidelog
    app.kubernetes.io/component: broker
spec:
  # This runs a broker on its own: a second pod would be another broker, with other data.
  replicas: 1
  serviceName: tidelog
  selector:
    matchLabels:
      app.kubernetes.io/name: tidelog
      app.kubernetes.io/component: broker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidelog
        app.kubernetes.io/component: broker
    spec:
      # Otherwise a Service's name becomes TIDELOG_* variables, which the broker reads as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Draining takes up to shutdown.timeout, and the last sync follows it.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each start waits for a walk over every segment.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tidelog
          image: tidelog
          args: [serve]
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # Below the volume's root, which can hold lost+found: a restore needs an empty folder.
            - {name: TIDELOG_DATA_DIR, value: /var/lib/tidelog/data}
            - {name: TIDELOG_GRPC_LISTEN, value: "0.0.0.0:7470"}
            - {name: TIDELOG_KAFKA_LISTEN, value: "0.0.0.0:9092"}
            - {name: TIDELOG_HTTP_LISTEN, value: "0.0.0.0:7480"}
            # Otherwise Kafka clients are told the pod's IP address, which the certificate lacks.
            - {name: TIDELOG_KAFKA_ADVERTISED, value: "tidelog.$(POD_NAMESPACE).svc:9092"}
            - {name: TIDELOG_TLS_CERT_FILE, value: /etc/tidelog/tls/tls.crt}
            - {name: TIDELOG_TLS_KEY_FILE, value: /etc/tidelog/tls/tls.key}
            - {name: TIDELOG_AUTH_ADMIN_PASSWORD_FILE, value: /etc/tidelog/admin/password}
            - {name: TIDELOG_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: kafka, containerPort: 9092}
            - {name: http, containerPort: 7480}
          # The broker accepts connections during recovery but answers none, so a TCP probe would
          # pass too soon. This allows recovery half an hour.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          # Not /readyz, since a restart mends neither damage nor a full disk.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            # The page cache counts towards this.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/tidelog}
            # With no subPath, so that a renewed certificate reaches the running broker.
            - {name: tls, mountPath: /etc/tidelog/tls, readOnly: true}
            - {name: admin, mountPath: /etc/tidelog/admin, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: tidelog-tls, defaultMode: 0440}
        # It counts only while the broker has no user, so it can be deleted after the first start.
        - name: admin
          secret: {secretName: tidelog-admin, defaultMode: 0440, optional: true}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
