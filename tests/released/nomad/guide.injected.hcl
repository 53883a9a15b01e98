job "shop" {
  group "shop" {
    count = 2

    update {
      canary       = 2
      max_parallel = 2
      auto_promote = true
    }

    network {
      mode = "bridge"
      port "admin" { to = 9090 }
      port "drain" { to = 7711 } # added by drain-agent
    }

    service {
      name = "shop"
      port = "8080"

      connect {
        sidecar_service { # drain-agent: was {}
          proxy { local_service_port = 7710 } # added by drain-agent
        }
      }

      check {
        type     = "http"
        port     = "admin"
        path     = "/health"
        interval = "1s"
        timeout  = "2s"
      }
      check { # added by drain-agent
        name     = "drain-agent"
        type     = "http"
        port     = "drain"
        path     = "/readyz"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "app" {
      driver       = "docker"
      kill_timeout = "40s"

      config {
        image = "shop:1"
      }
    }

    task "drain-agent" { # added by drain-agent
      driver       = "docker"
      leader       = true
      kill_timeout = "47s"
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }
      restart { delay = "1s" }
      resources { memory = 128 }
      consul {}
      config {
        image           = "drain-agent:0.2.0"
        args            = ["run"]
        cap_drop        = ["all"]
        readonly_rootfs = true
      }
      env {
        DRAIN_LISTEN       = "127.0.0.1:7710"
        DRAIN_APP_ADDRESS  = "8080"
        DRAIN_APP_SOURCE   = "local"
        DRAIN_STREAM_GRACE = "auto"
        CONSUL_HTTP_ADDR   = "${attr.unique.network.ip-address}:8500"
        DRAIN_TIMEOUT      = "45s"
      }
    }
  }
}
