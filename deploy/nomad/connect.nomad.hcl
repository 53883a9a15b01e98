# drain-agent behind Consul Connect in TCP mode, deployed blue/green. See docs/nomad.md.
# The app serves WebSockets, has an admin port of its own, and needs 10 s to shut down.
#
#   mesh ──▶ Envoy ──▶ drain-agent 127.0.0.1:8080 ──▶ app 127.0.0.1:8081
#   port "admin" ───────────────────────────────────▶ app :9090

variable "agent_image" {
  description = "Built from this project's Dockerfile."
  type        = string
  default     = "drain-agent:local"
}

variable "app_image" {
  description = "It needs /bin/sh, for the launcher."
  type        = string
  default     = "python:3.13-slim"
}

variable "app_command" {
  description = "The image's entrypoint and command. The app listens on port 8081, and on 9090 for its admin."
  type        = list(string)
  default     = ["sh", "-c", "python -m http.server 9090 & exec python -m http.server --bind 127.0.0.1 8081"]
}

variable "app_check" {
  description = "The app's health path, such as /health. Without one, a release that only answers 500 counts as healthy."
  type        = string
  default     = ""
}

variable "consul_address" {
  description = "The node's Consul agent. In a bridge network, 127.0.0.1 is not the node."
  type        = string
  default     = "$${attr.unique.network.ip-address}:8500"
}

job "web" {
  group "web" {
    count          = 2
    shutdown_delay = "1s" # Nomad deregisters the services this long before the drain begins

    # A whole new set starts beside the old one. `nomad job promote web` then drains the old one.
    update {
      canary            = 2
      max_parallel      = 2
      auto_revert       = true
      progress_deadline = "0s" # revert at the first unhealthy allocation, not after 10 minutes
    }

    network {
      mode = "bridge"
      port "admin" { to = 9090 }
      port "drain" { to = 7711 }
    }

    # Leave this service's protocol at Consul's default, tcp: the agent does the HTTP part of a drain.
    service {
      name        = "web"
      port        = "8080"
      tags        = ["live"]
      canary_tags = ["canary"]

      connect {
        sidecar_service {
          proxy {
            local_service_port = 8080 # the agent, not the app
          }
        }
      }

      check {
        type     = "http"
        port     = "drain"
        path     = "/readyz"
        interval = "1s"
        timeout  = "1s"
      }
    }

    # The app's admin port goes through neither the mesh nor the agent.
    service {
      name = "web-admin"
      port = "admin"

      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "1s"
      }
    }

    # Optional: lets Prometheus find the agent's metrics.
    service {
      name = "web-drain"
      port = "drain"
      tags = ["drain-agent"]
    }

    task "app" {
      driver       = "docker"
      kill_timeout = "30s" # DRAIN_TIMEOUT + 2 s + the app's 10 s, within Nomad's cap of 30 s

      config {
        image      = var.app_image
        entrypoint = ["/bin/sh", "${NOMAD_ALLOC_DIR}/drain-launcher.sh"]
        args       = var.app_command
      }

      env {
        DRAIN_STOP_SIGNAL = "auto" # the launcher drains on the image's own stop signal, and passes it on
      }
    }

    # Writes the launcher, which delays the app's stop signal in a restart, since a restart ignores `leader`.
    task "drain-launcher" {
      driver = "docker"

      lifecycle {
        hook = "prestart"
      }

      config {
        image = var.agent_image
        args  = ["launcher", "${NOMAD_ALLOC_DIR}/drain-launcher.sh"]
      }

      resources {
        memory = 64
      }
    }

    task "drain-agent" {
      driver       = "docker"
      leader       = true  # Nomad signals the other tasks only after the leader has exited
      kill_timeout = "19s" # DRAIN_TIMEOUT + 2 s

      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      # All traffic passes through the agent, so it comes back quickly.
      restart {
        delay    = "1s"
        attempts = 10
        interval = "1m"
        mode     = "fail"
      }

      # If Consul has ACLs, add `consul {}` here. The agent then logs in with its workload identity.

      config {
        image           = var.agent_image
        readonly_rootfs = true
        cap_drop        = ["all"]
      }

      env {
        DRAIN_LISTEN           = "127.0.0.1:8080"
        DRAIN_APP_ADDRESS      = "8081"
        DRAIN_APP_CHECK        = var.app_check
        DRAIN_HOLD             = "20s"
        DRAIN_TIMEOUT          = "17s"
        DRAIN_MIN_HEALTHY_TIME = "5s"
        CONSUL_HTTP_ADDR       = var.consul_address
      }

      resources {
        cpu    = 200
        memory = 128
      }
    }
  }
}
