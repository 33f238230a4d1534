# hack/image replaces this stage with a directory that holds a binary built on the host.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN install -D "$(hack/build)" /out/lockstile && cp /etc/ssl/certs/ca-certificates.crt /out

FROM scratch
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/lockstile /usr/local/bin/lockstile
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/lockstile"]
