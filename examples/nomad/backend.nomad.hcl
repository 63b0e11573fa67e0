# The service that the other jobs here look up: small web servers, registered in Nomad with a check.

variable "count" {
  type    = number
  default = 2
}

# Change it to roll out a new version.
variable "version" {
  type    = string
  default = "v1"
}

job "backend" {
  update {
    max_parallel     = 1
    min_healthy_time = "2s"
  }

  group "web" {
    count = var.count

    # Nomad deregisters first, then waits this long before it stops the task. Consumers switch in between.
    shutdown_delay = "2s"

    network {
      port "http" {}
    }

    service {
      name     = "backend"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "5s"
      }
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "/usr/bin/python3"
        args    = ["-m", "http.server", "--bind", "${NOMAD_IP_http}", "--directory", "local", "${NOMAD_PORT_http}"]
      }

      template {
        destination = "local/index.html"
        data        = var.version
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
