FROM rust:1.95.0-slim-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --package nunatak \
    && install -D target/release/nunatak /out/nunatak \
    && mkdir /out/data

# Only the C library and the public certificates: no shell and no package manager.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/nunatak /usr/local/bin/nunatak
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV NUNATAK_LISTEN=0.0.0.0:8181 NUNATAK_DATA_DIR=/data
VOLUME /data
EXPOSE 8181
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["/usr/local/bin/nunatak", "health"]
ENTRYPOINT ["/usr/local/bin/nunatak"]
CMD ["serve"]
