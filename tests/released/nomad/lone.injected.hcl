# Café's shop.
job "shop" {
  group "web" {
    count = 1

    network {
      port "http" {}
      port "drain_http" {} # added by drain-agent
      port "drain" {} # added by drain-agent
    }

    service {
      name = "shop"
      port = "drain_http" /* drain-agent: was "http" */ # for Traefik

      check {
        type     = "http"
        path     = "/readyz" /* drain-agent: was "/health" */
        interval = "1s" /* drain-agent: was "10s" */
        timeout  = "3s"
        port = "drain" # added by drain-agent
      }
    }

    task "app" {
      driver = "raw_exec"

      config {
        command    = "/bin/sh" /* drain-agent: was "/usr/bin/shop" */
        args       = ["${NOMAD_ALLOC_DIR}/drain-launcher.sh", "/usr/bin/shop", /* drain-agent: up to here */ "serve"]
      }
      kill_timeout = "27s" # added by drain-agent
    }

    task "drain-launcher" { # added by drain-agent
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      resources { memory = 64 }
      config {
        command = "drain-agent"
        args    = ["launcher", "${NOMAD_ALLOC_DIR}/drain-launcher.sh"]
      }
    }

    task "drain-agent" { # added by drain-agent
      driver       = "raw_exec"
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
        command = "drain-agent"
        args    = ["run"]
      }
      env {
        DRAIN_LISTEN             = "${NOMAD_ADDR_drain_http}"
        DRAIN_APP_ADDRESS        = "${NOMAD_ADDR_http}"
        DRAIN_ADMIN_LISTEN       = "${NOMAD_ADDR_drain}"
        DRAIN_APP_SOURCE         = "local"
        DRAIN_HOLD               = "20s"
        DRAIN_APP_CHECK          = "/health"
        DRAIN_APP_CHECK_INTERVAL = "10s"
        DRAIN_APP_CHECK_TIMEOUT  = "3s"
        DRAIN_MIN_DELAY          = "0s"
        DRAIN_QUIET              = "250ms"
        DRAIN_IDLE_GRACE         = "1s"
        DRAIN_SPREAD             = "1s"
        DRAIN_STREAM_GRACE       = "1s"
        DRAIN_MIN_HEALTHY_TIME   = "0s"
      }
    }
  }
}
