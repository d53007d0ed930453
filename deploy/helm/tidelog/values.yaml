# docs/deployment.md says how to make the Secrets, and how to upgrade and scale.

image:
  # Required: where you have pushed the image that docker/Dockerfile builds.
  repository: ""
  # Without one, the chart's appVersion.
  tag: ""
  pullSecrets: []

# At least three. Remove a node with `tidelog cluster remove` before you lower this.
replicas: 3

# The names of Secrets in the release's namespace. The chart makes none, so Helm stores none.
secrets:
  # Required. Its key `secret` is what the nodes know each other by.
  cluster: ""
  # Required. Its key `password` is the password of the first user, `admin`.
  admin: ""
  # Required unless `plaintext` is set. It has the keys `tls.crt`, `tls.key` and `ca.crt`.
  tls: ""

# Serves clients without TLS, so that passwords and records can be read on their way.
plaintext: false

# Kubernetes' DNS domain. It is part of each node's peer address, which cannot change.
clusterDomain: cluster.local

# The host at which clients are told to find a node, such as "$(POD_NAME).tidelog.example.com".
# Without one, it is the pod's own name, which only clients inside Kubernetes can resolve.
advertisedHost: ""

# A label that both the machines and their pods have, such as topology.kubernetes.io/zone. The pods
# are spread evenly over its values, and each takes its own as its rack.
rackLabel: ""

# With `required`, a pod waits for a machine that has no other. `preferred` suits a trial.
antiAffinity: required

# Any that `tidelog config print` lists, such as `cluster.move_rate: 50MiB`.
settings: {}

# Each node's volume. Kubernetes does not let an upgrade change these.
storage:
  size: 50Gi
  className: ""

resources:
  requests: {cpu: 500m, memory: 1Gi}
  # The page cache counts towards this.
  limits: {memory: 2Gi}

# A node hands over what it leads, waits up to shutdown.timeout for requests, and then syncs.
terminationGracePeriodSeconds: 60

# Lets only the nodes reach the peer port.
networkPolicy: true

nodeSelector: {}
tolerations: []
podAnnotations: {}
priorityClassName: ""

backup:
  # A Secret whose key `token` is an admin's token. Naming one turns backups on.
  tokenSecret: ""
  schedule: "17 3 * * *"
  # Choose a class that does not fail together with the nodes' disks.
  storage:
    size: 100Gi
    className: ""
