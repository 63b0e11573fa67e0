# becalm alone, for `becalm nomad convert --image`. From the top of the checkout:
#   docker build -f examples/image/Dockerfile -t becalm:local .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

# It keeps a shell, for --ready and --pre-stop, and runs as root, to write in the other task's folder.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/becalm /usr/local/bin/
ENTRYPOINT ["becalm"]
