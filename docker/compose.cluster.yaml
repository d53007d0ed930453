# Three nodes, for clients on this machine. From the repository's root:
#
#   export TIDELOG_CLUSTER_SECRET=$(openssl rand -hex 16) TIDELOG_AUTH_ADMIN_PASSWORD=...
#   docker compose -f docker/compose.cluster.yaml up --build --wait
#
# The console is then at http://localhost:7480, and the user is `admin`.

name: tidelog-cluster

x-environment: &environment
  TIDELOG_CLUSTER_SEEDS: tidelog-1:7471,tidelog-2:7471,tidelog-3:7471
  TIDELOG_CLUSTER_SECRET: ${TIDELOG_CLUSTER_SECRET:?make one with openssl rand -hex 16}
  TIDELOG_AUTH_ADMIN_PASSWORD: ${TIDELOG_AUTH_ADMIN_PASSWORD:?choose a password for the user admin}

# No node depends on another, since none is healthy until a majority has started.
x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped
  # A node hands over what it leads, waits up to shutdown.timeout for requests, and then syncs.
  stop_grace_period: 1m
  ulimits:
    nofile: 65536
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# There is no TLS for clients, so their ports are published on loopback only. The peer port is not
# published. Clients are told the published ports; if yours run in containers on this network
# instead, delete the ADVERTISED variables, and they are told the services' names.
services:
  tidelog-1:
    <<: *node
    environment:
      <<: *environment
      TIDELOG_CLUSTER_PEER: tidelog-1:7471
      TIDELOG_GRPC_ADVERTISED: localhost:7470
      TIDELOG_KAFKA_ADVERTISED: localhost:9092
    ports:
      - "127.0.0.1:7470:7470"
      - "127.0.0.1:7480:7480"
      - "127.0.0.1:9092:9092"
    volumes:
      - data-1:/var/lib/tidelog

  tidelog-2:
    <<: *node
    environment:
      <<: *environment
      TIDELOG_CLUSTER_PEER: tidelog-2:7471
      TIDELOG_GRPC_ADVERTISED: localhost:7570
      TIDELOG_KAFKA_ADVERTISED: localhost:9192
    ports:
      - "127.0.0.1:7570:7470"
      - "127.0.0.1:7580:7480"
      - "127.0.0.1:9192:9092"
    volumes:
      - data-2:/var/lib/tidelog

  tidelog-3:
    <<: *node
    environment:
      <<: *environment
      TIDELOG_CLUSTER_PEER: tidelog-3:7471
      TIDELOG_GRPC_ADVERTISED: localhost:7670
      TIDELOG_KAFKA_ADVERTISED: localhost:9292
    ports:
      - "127.0.0.1:7670:7470"
      - "127.0.0.1:7680:7480"
      - "127.0.0.1:9292:9092"
    volumes:
      - data-3:/var/lib/tidelog

volumes:
  data-1:
  data-2:
  data-3:
