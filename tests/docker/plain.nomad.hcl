# A job that was written without the agent.

variable "app_image" {
  type = string
}

job "web" {
  group "web" {
    count = 2

    update {
      canary            = 2
      max_parallel      = 2
      auto_promote      = true
      auto_revert       = true
      progress_deadline = "0s"
    }

    network {
      mode = "bridge"
      port "http" { to = 8080 }
    }

    service {
      name = "web"
      port = "http"

      check {
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "2s"
      }
    }

    task "app" {
      driver = "docker"

      config {
        image      = var.app_image
        entrypoint = ["python", "/local/sample_app.py"]
        args       = ["--host=0.0.0.0", "--port=8080"]
      }
    }
  }
}
