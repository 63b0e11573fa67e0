#!/bin/sh
# A template's test, for CI. It needs no server.
set -eu
cd "$(dirname "$0")"

becalm check --template upstream.conf.j2 --data data.yaml

changes=$(becalm render --diff --data data.yaml --timeout 5s --template upstream.conf.j2:expected.conf)
if [ -n "$changes" ]; then
  printf '%s\n' "$changes"
  exit 1
fi
