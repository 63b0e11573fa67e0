# An ordinary job, with no becalm in it. Build examples/image where the nodes can pull it, and then:
#   becalm nomad convert docker.nomad.hcl --image becalm:local | nomad job run -json -

job "docker" {
  group "proxy" {
    network {
      port "http" {
        to = 80
      }
    }

    task "nginx" {
      driver = "docker"

      config {
        image   = "nginx:stable"
        ports   = ["http"]
        volumes = ["local/conf.d:/etc/nginx/conf.d"]
      }

      # Converted, this costs one restart for each settled change, and none while the one backend is being replaced.
      template {
        destination = "local/backend.env"
        env         = true
        data        = <<-EOT
          {{ range nomadService 1 (env "NOMAD_ALLOC_ID") "backend" }}BACKEND=http://{{ .Address }}:{{ .Port }}{{ end }}
        EOT
      }

      # And this lists only the backends whose checks pass.
      template {
        destination = "local/conf.d/default.conf"
        change_mode = "signal"
        data        = <<-EOT
          upstream backend {
            {{- range nomadService "backend" }}
            server {{ .Address }}:{{ .Port }};
            {{- else }}
            server 127.0.0.1:9 down;
            {{- end }}
          }
          server {
            listen 80;
            location / {
              proxy_pass http://backend;
            }
          }
        EOT
      }
    }
  }
}
