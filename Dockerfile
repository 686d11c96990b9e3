# The compiler runs on the builder's own platform, so neither architecture needs emulation.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS compile
ARG TARGETARCH
RUN if [ -n "$TARGETARCH" ] && [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
      apt-get update && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY scripts/static.sh scripts/
COPY charts/freshen/recipes.yaml charts/freshen/
COPY src src
RUN scripts/static.sh /out "$TARGETARCH"

# `make image-offline` keeps this stage, and replaces the one above with a directory that holds out/.
FROM scratch
LABEL org.opencontainers.image.title="freshen" \
      org.opencontainers.image.description="Restarts Kubernetes workloads when their ConfigMaps and Secrets change" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=compile /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=compile /out/freshen /freshen
COPY LICENSE /LICENSE
USER 65532:65532
ENTRYPOINT ["/freshen"]
CMD ["run"]
