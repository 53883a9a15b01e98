# Café's shop.
job "shop" {
  group "web" {
    count = 1

    network {
      port "http" {}
    }

    service {
      name = "shop"
      port = "http" # for Traefik

      check {
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "3s"
      }
    }

    task "app" {
      driver = "raw_exec"

      config {
        command    = "/usr/bin/shop"
        args       = ["serve"]
      }
    }
  }
}
