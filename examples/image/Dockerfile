# becalm alone. `.ci/package` builds this. By hand, put a static becalm and a bundle of CAs beside this file:
#   cp "$(command -v becalm)" /etc/ssl/certs/ca-certificates.crt .
#   docker build -t becalm:local .
# The base gives a shell, for commands such as --ready. A becalm that is not static needs one with a C library as new as
# its own, such as `--build-arg BASE=debian:stable-slim`.
ARG BASE=busybox:stable
FROM $BASE
COPY ca-certificates.crt /etc/ssl/certs/
COPY becalm /usr/local/bin/
# `nomad convert --image` asks for root in the job, as becalm must write in another task's folder there.
USER 65532:65532
ENTRYPOINT ["becalm"]
