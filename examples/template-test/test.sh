#!/bin/sh
# A template's test, for CI. It needs no server.
set -eu
cd "$(dirname "$0")"

becalm check --strict --template upstream.conf.j2 --data data.yaml
becalm render --diff --check --data data.yaml --template upstream.conf.j2:expected.conf
