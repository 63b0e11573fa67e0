# A sidecar keeps a list of the healthy backends current, for a main task that rereads the file by itself.

variable "becalm" {
  type    = string
  default = "/usr/local/bin/becalm"
}

job "sidecar" {
  group "app" {
    task "backends" {
      driver = "raw_exec"

      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      # Lets becalm read Nomad through the task's own API socket.
      identity {
        file = true
      }

      config {
        command = var.becalm
        args    = ["watch", "--template", "local/backends.j2:${NOMAD_ALLOC_DIR}/backends.txt"]
      }

      template {
        destination = "local/backends.j2"

        # Nomad only copies the file: with other delimiters, it finds nothing to fill in.
        left_delimiter  = "<<nomad"
        right_delimiter = "nomad>>"

        data = <<-EOT
          {% for backend in nomad_service("backend") -%}
          {{ backend.endpoint }}
          {% endfor -%}
        EOT
      }
    }

    # Nomad starts this as soon as the sidecar runs, which may be before the file is there.
    task "app" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while sleep 1; do cat \"$NOMAD_ALLOC_DIR/backends.txt\"; done"]
      }
    }
  }
}
