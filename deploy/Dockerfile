# From the repository's root: docker build --file deploy/Dockerfile --tag dolmen .
FROM rust:1.100-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev
COPY . /source
RUN cargo install --locked --path /source/crates/cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 7460 dolmen && install --directory --owner dolmen --mode 700 /var/lib/dolmen
COPY --from=build /usr/local/bin/dolmen /usr/local/bin/dolmen
USER 7460
ENV DOLMEN_DATA_DIR=/var/lib/dolmen/data \
    DOLMEN_LISTEN=0.0.0.0:7460 \
    DOLMEN_HTTP_LISTEN=0.0.0.0:7480 \
    DOLMEN_PEER_LISTEN=0.0.0.0:7500 \
    DOLMEN_SQL_LISTEN=0.0.0.0:7520
VOLUME /var/lib/dolmen
EXPOSE 7460 7480 7500 7520
ENTRYPOINT ["dolmen"]
CMD ["serve"]
