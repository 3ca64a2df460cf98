# From the top of the repository: docker build -f deploy/Dockerfile -t quorate:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
# The build reads examples/ and proto/ as well as the crates.
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked -p quorate && cp target/release/quorate /quorate

FROM debian:bookworm-slim
# curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/quorate quorate
COPY --from=build /quorate /usr/local/bin/quorate
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/quorate
ENV QUORATE_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["quorate"]
CMD ["--help"]
