# nginx in front of the healthy backends. becalm has nginx test each new config, then reloads it.

variable "becalm" {
  type    = string
  default = "/usr/local/bin/becalm"
}

variable "port" {
  type    = number
  default = 8080
}

job "ingress" {
  group "proxy" {
    network {
      port "http" {
        static = var.port
      }
    }

    task "nginx" {
      driver = "raw_exec"

      # Lets becalm read Nomad through the task's own API socket.
      identity {
        file = true
      }

      config {
        command = var.becalm
        args = [
          "run", "--template", "local/nginx.conf.j2:local/nginx.conf",
          "--validate", "/usr/sbin/nginx -t -q -e stderr -p \"$NOMAD_TASK_DIR/\" -c \"$BECALM_STAGED\"",
          "--on-change", "SIGHUP", "--kill-timeout", "10s", "--",
          "/usr/sbin/nginx", "-e", "stderr", "-p", "${NOMAD_TASK_DIR}/", "-c", "nginx.conf",
        ]
      }

      # becalm passes the signal on, and nginx finishes the requests that it has.
      kill_signal  = "SIGQUIT"
      kill_timeout = "15s"

      template {
        destination = "local/nginx.conf.j2"

        # Nomad only copies the file: with other delimiters, it finds nothing to fill in.
        left_delimiter  = "<<nomad"
        right_delimiter = "nomad>>"

        data = <<-EOT
          daemon off;
          pid nginx.pid;
          error_log stderr;
          events {}

          http {
            access_log off;
            client_body_temp_path body;
            proxy_temp_path proxy;
            fastcgi_temp_path fastcgi;
            uwsgi_temp_path uwsgi;
            scgi_temp_path scgi;

            upstream backend {
            {%- for backend in nomad_service("backend") %}
              server {{ backend.endpoint }};
            {%- else %}
              server 127.0.0.1:1 down; # nginx refuses an empty upstream
            {%- endfor %}
            }

            server {
              listen {{ env("NOMAD_ADDR_http") }};
              location / {
                proxy_pass http://backend;
              }
            }
          }
        EOT
      }
    }
  }
}
