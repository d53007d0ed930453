# From the repository's root:
#
#   docker build -f docker/Dockerfile -t tidelog .

# The two must be of the same Debian release, since the binary links to its C library.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && mkdir -p /out/data \
    && strip --strip-debug -o /out/tidelog target/release/tidelog

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Tidelog" \
      org.opencontainers.image.description="A log-structured message broker" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/tidelog /usr/local/bin/tidelog
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/data /var/lib/tidelog

# A published port reaches only a listener beyond loopback, which the broker refuses until whoever
# runs the image gives a first admin's password or allows anonymous access.
ENV TIDELOG_DATA_DIR=/var/lib/tidelog \
    TIDELOG_GRPC_LISTEN=0.0.0.0:7470 \
    TIDELOG_KAFKA_LISTEN=0.0.0.0:9092 \
    TIDELOG_HTTP_LISTEN=0.0.0.0:7480
# Numeric, so that Kubernetes can tell that it is not root.
USER 65532:65532
VOLUME /var/lib/tidelog
EXPOSE 7470 7480 9092
HEALTHCHECK --interval=5s --timeout=5s --start-period=1m CMD ["tidelog", "health"]
ENTRYPOINT ["tidelog"]
CMD ["serve"]
