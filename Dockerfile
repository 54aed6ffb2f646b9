FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo install --locked --path . --root /out --target-dir target

FROM gcr.io/distroless/cc-debian12:nonroot
# For Compose's health check, which runs inside the container.
COPY --from=busybox:1.37-musl /bin/wget /usr/bin/wget
COPY --from=build /out/bin/flowgate /usr/bin/flowgate
USER 65532:65532
ENV FLOWGATE_LISTEN=0.0.0.0:8477
EXPOSE 8477
ENTRYPOINT ["flowgate"]
CMD ["run"]
