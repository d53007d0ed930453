apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tidelog-backup
  labels:
    app.kubernetes.io/name: tidelog
    app.kubernetes.io/component: backup
spec:
  # Give it a storageClassName that does not fail together with the broker's disk.
  accessModes: [ReadWriteOnce]
  resources:
    # Room for the broker's data, and for what it has deleted or rewritten in the last seven days.
    requests: {storage: 100Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tidelog-backup
  labels:
    app.kubernetes.io/name: tidelog
    app.kubernetes.io/component: backup
spec:
  # Each run copies what is new, and drops the points before the last seven.
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      # A job that never starts would otherwise forbid all later ones.
      activeDeadlineSeconds: 43200
      template:
        metadata:
          labels:
            app.kubernetes.io/name: tidelog
            app.kubernetes.io/component: backup
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: backup
              image: tidelog
              args: [backup, --to, /backups/tidelog]
              env:
                - name: POD_NAMESPACE
                  valueFrom:
                    fieldRef: {fieldPath: metadata.namespace}
                - {name: TIDELOG_BROKER, value: "tidelog.$(POD_NAMESPACE).svc:7470"}
                - {name: TIDELOG_TLS_CA, value: /etc/tidelog/tls/ca.crt}
                - name: TIDELOG_TOKEN
                  valueFrom:
                    secretKeyRef: {name: tidelog-backup, key: token}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: backups, mountPath: /backups}
                - {name: tls, mountPath: /etc/tidelog/tls, readOnly: true}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: tidelog-backup}
            # The authority alone, without the broker's key.
            - name: tls
              secret:
                secretName: tidelog-tls
                items: [{key: ca.crt, path: ca.crt}]
