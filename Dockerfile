FROM rust:1.95.0-slim-trixie AS build
# The server loads MIT Kerberos's library when it first needs it, and the build does not use it.
RUN apt-get update && apt-get install --yes --no-install-recommends libgssapi-krb5-2 \
    && mkdir /kerberos && cp --dereference --parents --target-directory /kerberos \
        /usr/lib/*-linux-gnu/libgssapi_krb5.so.2 /usr/lib/*-linux-gnu/libkrb5.so.3 \
        /usr/lib/*-linux-gnu/libk5crypto.so.3 /usr/lib/*-linux-gnu/libkrb5support.so.0 \
        /usr/lib/*-linux-gnu/libcom_err.so.2 /usr/lib/*-linux-gnu/libkeyutils.so.1 \
        /usr/share/doc/libkrb5-3/copyright /usr/share/doc/libcom-err2/copyright \
        /usr/share/doc/libkeyutils1/copyright
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --package nunatak \
    && install -D target/release/nunatak /out/nunatak \
    && mkdir /out/data

# Only the C library, Kerberos and the public certificates: no shell and no package manager.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /kerberos /
COPY --from=build /out/nunatak /usr/local/bin/nunatak
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV NUNATAK_LISTEN=0.0.0.0:8181 NUNATAK_DATA_DIR=/data
VOLUME /data
EXPOSE 8181
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["/usr/local/bin/nunatak", "health"]
ENTRYPOINT ["/usr/local/bin/nunatak"]
CMD ["serve"]
