variable "start" {
  default = ["/shop"]
}
# Café's shop.
job "shop" {
  group "web" {
    count = 2

    network {
      mode = "bridge"
      port "http" { to = 8080 }
      port "drain" { to = 7711 } # added by drain-agent
    }

    service {
      name = "shop"
      port = "http" # for Traefik

      check {
        type     = "http"
        path     = "/readyz" /* drain-agent: was "/health" */
        interval = "1s" /* drain-agent: was "10s" */
        timeout  = "3s"
        port = "drain" # added by drain-agent
      }
    }

    task "app" {
      driver = "docker"

      env = merge({ DRAIN_STOP_SIGNAL = "auto" }, /* drain-agent: up to here */ { A = "1" })
      config {
        image      = "shop:1"
        entrypoint = concat(["/bin/sh", "${NOMAD_ALLOC_DIR}/drain-launcher.sh"], /* drain-agent: up to here */ var.start)
        args       = ["serve"]
      }
      kill_timeout = "27s" # added by drain-agent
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

    task "drain-intercept" { # added by drain-agent
      driver = "docker"
      env    = { DRAIN_LISTEN = "7710", DRAIN_APP_ADDRESS = "${NOMAD_PORT_http}", DRAIN_TRANSPARENT = "true" }
      lifecycle { hook = "prestart" }
      resources { memory = 64 }
      config {
        image      = "drain-agent:0.2.0"
        entrypoint = ["drain-agent-transparent", "intercept"]
        cap_add    = ["net_admin"]
      }
    }

    task "drain-agent" { # added by drain-agent
      driver       = "docker"
      leader       = true
      kill_timeout = "22s"
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }
      restart { delay = "1s" }
      resources { memory = 128 }
      consul {}
      config {
        image           = "drain-agent:0.2.0"
        entrypoint      = ["drain-agent-transparent", "run"]
        cap_add         = ["net_raw"]
        cap_drop        = ["all"]
        readonly_rootfs = true
      }
      env {
        DRAIN_LISTEN             = "7710"
        DRAIN_APP_ADDRESS        = "${NOMAD_PORT_http}"
        DRAIN_TRANSPARENT        = "true"
        DRAIN_HOLD               = "20s"
        DRAIN_APP_CHECK          = "/health"
        DRAIN_APP_CHECK_INTERVAL = "10s"
        DRAIN_APP_CHECK_TIMEOUT  = "3s"
        DRAIN_STREAM_GRACE       = "auto"
        CONSUL_HTTP_ADDR         = "${attr.unique.network.ip-address}:8500"
      }
    }
  }
}
