# A prestart task waits for a healthy backend and renders an env file. The main task reads it, and needs no becalm.

variable "becalm" {
  type    = string
  default = "/usr/local/bin/becalm"
}

job "prestart" {
  group "app" {
    task "env" {
      driver = "raw_exec"

      lifecycle {
        hook = "prestart"
      }

      # Lets becalm read Nomad through the task's own API socket.
      identity {
        file = true
      }

      config {
        command = var.becalm
        args = [
          "render", "--env", "local/app.env.j2:${NOMAD_ALLOC_DIR}/app.env", "--env-format", "sh", "--timeout", "5m",
        ]
      }

      template {
        destination = "local/app.env.j2"

        # Nomad only copies the file: with other delimiters, it finds nothing to fill in.
        left_delimiter  = "<<nomad"
        right_delimiter = "nomad>>"

        data = <<-EOT
          BACKENDS={{ nomad_service("backend", min=1) | map(attribute="endpoint") | join(" ") }}
        EOT
      }
    }

    task "app" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "set -a; . \"$NOMAD_ALLOC_DIR/app.env\"; echo \"started with $BACKENDS\"; exec sleep 2147483647"]
      }
    }
  }
}
