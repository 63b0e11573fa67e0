# A complete config: becalm runs an app, and keeps nginx's list of upstreams current beside it.
# Paths are relative to the working folder, so run these from this folder:
#
#   becalm check --config becalm.hcl    # needs no server
#   becalm run --config becalm.hcl
#
# docs/reference/config.md and docs/reference/flags.md list every key.

log_level = "info"

# Serve /healthz, /readyz, /status and /metrics.
listen = "127.0.0.1:9000"

# Store the last known data, so that the app can start while a server is down.
state_dir = "/var/lib/shop/becalm"

# Store secrets too, unencrypted, so that the Vault login and its leases outlast a restart of becalm.
state_secrets = true

# Don't start or restart the app while either of these variables is empty.
require = ["REDIS_URL", "DATABASE_URL"]

# The servers. becalm contacts only those that the templates read.

consul {
  address = "127.0.0.1:8500"

  # becalm rereads this file when it changes.
  token_file = "/etc/shop/consul-token"
}

nomad {
  address   = "http://127.0.0.1:4646"
  namespace = "default"

  # The token needs read-job, so that becalm can read the results of checks.
  token_file = "/etc/shop/nomad-token"
}

vault {
  address = "https://vault.example.com:8200"

  # How often a secret with no lease is reread.
  poll = "1m"

  # To print the policy that this role needs, add --policy=vault to `becalm check`.
  approle {
    role_id        = "shop-role-id"
    secret_id_file = "/etc/shop/secret-id"
  }
}

# Damping hides brief changes of health from the templates. These values are the defaults.
damping {
  rise = "2s" # An instance that appears already passing is added after this long.
  fall = "2s" # A failing instance is removed after this long.
  hold = "1m" # A service's last instances stay listed for this long.
}

# The task: the program that becalm keeps running.
exec {
  # A list needs no shell.
  command = ["/usr/local/bin/shop", "--port", "8080", "--settings", "/var/lib/shop/settings.json"]

  # How to stop the app, and how long to wait before SIGKILL.
  kill_signal  = "SIGTERM"
  kill_timeout = "20s"

  # Start the app again if it crashes. By default, becalm exits when the app does.
  restart = "on-failure"

  # A new app is ready once this command succeeds.
  ready = "curl -fs http://127.0.0.1:8080/health"

  # If a restarted app fails or is not ready within this time, go back to the last output that worked.
  rollback = "30s"
}

# The app's environment. A change restarts the app. With no destination, no env file is written.
template {
  source = "app.env.j2"
  env    = true

  # Act once the output has been stable for 2s, or after 20s if it keeps changing.
  settle = "2s:20s"
}

# A file that the app rereads on SIGHUP, so a change needs no restart.
template {
  source      = "settings.json.j2"
  destination = "/var/lib/shop/settings.json"
  on_change   = "SIGHUP"
}

# A target of its own: a file for another program, with the command that reloads that program.
# Templates that share a name or a command are written together, and the command runs once for all of them.
template {
  name        = "nginx"
  source      = "upstream.conf.j2"
  destination = "/etc/nginx/conf.d/upstream.conf"
  perms       = "0644"

  # Leave the app alone when this file changes.
  on_change = "none"

  # If the validator fails, the old file stays. If the command fails, becalm retries it.
  validate        = "nginx -t"
  command         = "nginx -s reload"
  command_timeout = "10s"
}
