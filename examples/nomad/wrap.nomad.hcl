# becalm wraps a task: it starts it once a backend is healthy, and restarts it once when that backend changes.

variable "becalm" {
  type    = string
  default = "/usr/local/bin/becalm"
}

job "wrap" {
  group "app" {
    task "app" {
      driver = "raw_exec"

      # Lets becalm read Nomad through the task's own API socket.
      identity {
        file = true
      }

      config {
        command = var.becalm
        args = [
          "run", "--env", "local/app.env.j2", "--kill-timeout", "10s", "--",
          "/bin/sh", "-c", "trap 'exit 0' INT TERM; echo \"started with $BACKEND_URL\"; sleep 2147483647 & wait",
        ]
      }

      # Longer than becalm's own, so that becalm is the one to end the task.
      kill_timeout = "15s"

      template {
        destination = "local/app.env.j2"

        # Nomad only copies the file: with other delimiters, it finds nothing to fill in.
        left_delimiter  = "<<nomad"
        right_delimiter = "nomad>>"

        data = <<-EOT
          {% set backend = nomad_service("backend") | sticky %}
          BACKEND_URL=http://{{ backend.endpoint }}
        EOT
      }
    }
  }
}
