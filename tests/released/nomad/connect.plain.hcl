# Café's shop.
job "shop" {
  group "web" {
    count = 2

    network {
      mode = "bridge"
    }

    service {
      name = "shop"
      port = "8080"

      connect {
        sidecar_service {
 proxy {
 transparent_proxy { } 
 }
 }
      }
    }

    task "app" {
      driver = "docker"

      config {
        image      = "shop:1"
        entrypoint = ["/shop"]
        args       = ["serve"]
      }
    }
  }
}
