# kubectl create configmap becalm --from-file becalm.hcl
state_dir     = "/state/becalm"
state_secrets = true

vault {
  address = "https://vault.vault.svc:8200"

  kubernetes {
    role = "app"
  }
}

template {
  destination = "/secrets/database-url"
  syntax      = "jinja"
  contents    = <<EOT
{% set db = secret("database/creds/app") -%}
postgres://{{ db.username }}:{{ db.password | urlencode }}@db/shop
EOT
}
