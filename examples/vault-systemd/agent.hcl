# As it was for Vault Agent.
vault {
  address = "https://vault.example.com:8200"
}

auto_auth {
  method "approle" {
    config = {
      role_id_file_path                = "/etc/vault.d/role-id"
      secret_id_file_path              = "/etc/vault.d/secret-id"
      secret_id_response_wrapping_path = "auth/approle/role/app/secret-id"
    }
  }

  sink "file" {
    config = {
      path = "/run/vault-agent/token"
    }
  }
}

template {
  destination = "/run/vault-agent/database.env"
  perms       = "0640"
  contents    = <<EOT
{{ with secret "database/creds/app" -}}
PGUSER={{ .Data.username }}
PGPASSWORD={{ .Data.password }}
{{ end -}}
EOT
}
