#!/bin/sh
# Gives a development Vault a CA and a role, and writes the CA's certificate to ca.pem.
set -eu
vault secrets enable pki
vault write -field=certificate pki/root/generate/internal common_name="Example CA" key_type=ec ttl=24h >ca.pem
vault write pki/roles/web allowed_domains=localhost allow_bare_domains=true key_type=ec >/dev/null
