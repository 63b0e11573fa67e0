#!/bin/sh
# Runs the container's command on the latest environment. becalm is PID 1: it reaps orphans and passes signals on.
exec becalm run --env "${APP_ENV_TEMPLATE:-/etc/app/app.env.j2}" --require REDIS_URL --kill-timeout 8s -- "$@"
