# Serves TLS from nginx with a certificate that Vault issues. See README.md.

template {
  source        = "cert.pem.j2"
  destination   = "tls/cert.pem"
  perms         = "0644"
  change_mode   = "signal"
  change_signal = "SIGHUP"
}

# The same arguments as the certificate's, so one issue serves both, and both files are in place before the signal.
template {
  source        = "key.pem.j2"
  destination   = "tls/key.pem"
  change_mode   = "signal"
  change_signal = "SIGHUP"
}

exec {
  command     = ["nginx", "-p", ".", "-e", "stderr", "-c", "nginx.conf"]
  kill_signal = "SIGQUIT"
}
