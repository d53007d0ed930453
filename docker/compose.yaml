# A broker for this machine alone. From the repository's root:
#
#   docker compose -f docker/compose.yaml up --build --wait
#
# The console is then at http://localhost:7480.

name: tidelog

services:
  tidelog:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      # Until there is a user, anyone who can connect may do anything, so the ports are published on
      # loopback only.
      TIDELOG_AUTH_ALLOW_ANONYMOUS: "true"
      # Taken from your shell, if it is set there. It makes the user `admin`, and from then on every
      # client needs a login.
      TIDELOG_AUTH_ADMIN_PASSWORD:
      # The name by which other containers reach the HTTP listener.
      TIDELOG_HTTP_HOSTS: tidelog
      # Kafka clients on the host come in through 19092 and are told to use localhost:9092. Those in
      # other containers use tidelog:9092.
      TIDELOG_KAFKA_LISTEN: "0.0.0.0:19092"
      TIDELOG_KAFKA_ADVERTISED: "localhost:9092"
      TIDELOG_KAFKA_DIRECT: "0.0.0.0:9092"
    ports:
      - "127.0.0.1:7470:7470"
      - "127.0.0.1:7480:7480"
      - "127.0.0.1:9092:19092"
    volumes:
      - data:/var/lib/tidelog
    restart: unless-stopped
    # Draining takes up to shutdown.timeout, and the last sync follows it.
    stop_grace_period: 1m
    ulimits:
      nofile: 65536
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
