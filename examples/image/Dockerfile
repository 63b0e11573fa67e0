# becalm alone, for `becalm nomad convert --image`. Put the program and a bundle of CAs beside this file:
#   cp "$(command -v becalm)" /etc/ssl/certs/ca-certificates.crt .
#   docker build -t becalm:local .
# The base needs a C library as new as the one that becalm was built with, and a shell for --ready and --pre-stop.
ARG BASE=debian:stable-slim
FROM $BASE
COPY ca-certificates.crt /etc/ssl/certs/
COPY becalm /usr/local/bin/
# It runs as root, to write in the other task's folder.
ENTRYPOINT ["becalm"]
