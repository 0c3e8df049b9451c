FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY src src
COPY benches benches
COPY clients clients
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --user-group latchd \
    && install --directory --owner latchd --group latchd --mode 700 /data
COPY --from=build /build/target/release/latchd /usr/local/bin/latchd
USER 10001
VOLUME /data
EXPOSE 7340
# No store is set here: replicas that each fell back to their own file would all grant the same key.
#   docker run -p 7340:7340 -v latchd:/data -e LATCHD_STORE=file:/data -e LATCHD_TOKEN latchd
ENV LATCHD_LISTEN=0.0.0.0:7340
# Used only with a shared store. Give /data a named volume, so that it outlives the container.
ENV LATCHD_STATE=/data/nodes
# Liveness, not readiness: a restart while Redis is away would lose what the node has to write back.
HEALTHCHECK --interval=10s --timeout=3s \
    CMD curl --fail --silent --insecure "http${LATCHD_TLS_CERT:+s}://localhost:${LATCHD_LISTEN##*:}/healthz"
ENTRYPOINT ["latchd"]
CMD ["serve"]
