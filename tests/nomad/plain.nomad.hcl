# A job that was written without the agent.

variable "python" {
  default = "python3"
}

variable "arguments" {
  type = list(string)
}

variable "tags" {
  type = list(string)
}

job "web" {
  group "web" {
    count = 2

    update {
      min_healthy_time  = "1s"
      progress_deadline = "0s"
    }

    network {
      port "web-http" {}
    }

    service {
      name = "web"
      port = "web-http"
      tags = var.tags

      check {
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "2s"
      }
    }

    task "app" {
      driver = "raw_exec"

      config {
        command = var.python
        args    = var.arguments
      }

      template {
        destination = "local/config"
        data        = "{{ keyOrDefault \"config\" \"\" }}"
        splay       = "1ms"
      }
    }
  }
}
