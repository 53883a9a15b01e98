# Café's shop.
job "shop" {
  group "web" {
    count = 2

    network {
      mode = "bridge"
      port "drain" { to = 7711 } # added by drain-agent
    }

    service {
      name = "shop"
      port = "8080"

      connect {
        sidecar_service {
 proxy {
 transparent_proxy { # drain-agent: was { }
   exclude_inbound_ports = ["7711"] # added by drain-agent
   exclude_outbound_ports = [8500] # added by drain-agent
 } 
   local_service_port = 7710 # added by drain-agent
 }
 }
      }
      check { # added by drain-agent
        type     = "http"
        port     = "drain"
        path     = "/readyz"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "app" {
      driver = "docker"

      config {
        image      = "shop:1"
        entrypoint = ["/bin/sh", "${NOMAD_ALLOC_DIR}/drain-launcher.sh", /* drain-agent: up to here */ "/shop"]
        args       = ["serve"]
      }
      kill_timeout = "32s" # added by drain-agent
      env { DRAIN_STOP_SIGNAL = "auto" } # added by drain-agent
    }

    task "drain-launcher" { # added by drain-agent
      driver = "docker"
      lifecycle { hook = "prestart" }
      resources { memory = 64 }
      config {
        image = "drain-agent:0.2.0"
        args  = ["launcher", "${NOMAD_ALLOC_DIR}/drain-launcher.sh"]
      }
    }

    task "drain-agent" { # added by drain-agent
      driver       = "docker"
      leader       = true
      kill_timeout = "27s"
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
        DRAIN_HOLD         = "20s"
        DRAIN_STREAM_GRACE = "auto"
        CONSUL_HTTP_ADDR   = "${attr.unique.network.ip-address}:8500"
        DRAIN_TIMEOUT      = "25s"
      }
    }
  }
}
