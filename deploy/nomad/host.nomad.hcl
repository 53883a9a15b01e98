# drain-agent as a sidecar with no Docker: it is installed on the nodes. See docs/nomad.md.
#
#   load balancer ──▶ port "http" ──▶ drain-agent ──▶ app, on 127.0.0.1 at port "app"

variable "agent_command" {
  description = "The agent's command on the nodes."
  type        = string
  default     = "drain-agent"
}

variable "app_command" {
  description = "The app listens on 127.0.0.1, at NOMAD_PORT_app."
  type        = list(string)
  default     = ["python3", "-m", "http.server", "--bind", "127.0.0.1", "$${NOMAD_PORT_app}"]
}

variable "app_check" {
  description = "The app's health path, such as /health. Without one, a release that only answers 500 counts as healthy."
  type        = string
  default     = ""
}

variable "consul_address" {
  description = "The node's Consul agent."
  type        = string
  default     = "127.0.0.1:8500"
}

variable "service_provider" {
  description = "consul, or nomad for a cluster without Consul."
  type        = string
  default     = "consul"
}

variable "canaries" {
  description = "0 for a rolling update, 2 for blue/green."
  type        = number
  default     = 1
}

job "web" {
  group "web" {
    count          = 2
    shutdown_delay = "1s" # Nomad deregisters the services this long before the drain begins

    update {
      canary            = var.canaries
      auto_promote      = var.canaries > 0
      auto_revert       = true
      progress_deadline = "0s" # revert at the first unhealthy allocation, not after 10 minutes
    }

    network {
      port "http" {}
      port "app" {}
      port "drain" {}
    }

    service {
      name     = "web"
      port     = "http"
      provider = var.service_provider

      check {
        type     = "http"
        port     = "drain"
        path     = "/readyz"
        interval = "1s"
        timeout  = "1s"
      }
    }

    # Optional: lets Prometheus find the agent's metrics.
    service {
      name     = "web-drain"
      port     = "drain"
      tags     = ["drain-agent"]
      provider = var.service_provider
    }

    task "app" {
      driver       = "raw_exec"
      kill_timeout = "30s" # DRAIN_TIMEOUT + 2 s + the app's own shutdown

      config {
        command = "/bin/sh"
        args    = concat(["${NOMAD_ALLOC_DIR}/drain-launcher.sh"], var.app_command)
      }
    }

    # Writes the launcher, which delays the app's stop signal in a restart, since a restart ignores `leader`.
    task "drain-launcher" {
      driver = "raw_exec"

      lifecycle {
        hook = "prestart"
      }

      config {
        command = var.agent_command
        args    = ["launcher", "${NOMAD_ALLOC_DIR}/drain-launcher.sh"]
      }

      resources {
        memory = 64
      }
    }

    task "drain-agent" {
      driver       = "raw_exec"
      leader       = true  # Nomad signals the other tasks only after the leader has exited
      kill_timeout = "22s" # DRAIN_TIMEOUT + 2 s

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

      config {
        command = var.agent_command
        args    = ["run"]
      }

      env {
        DRAIN_LISTEN           = "${NOMAD_ADDR_http}"
        DRAIN_APP_ADDRESS      = "${NOMAD_PORT_app}"
        DRAIN_ADMIN_LISTEN     = "${NOMAD_ADDR_drain}"
        DRAIN_APP_CHECK        = var.app_check
        DRAIN_APP_SOURCE       = "local"
        DRAIN_HOLD             = "20s"
        DRAIN_TIMEOUT          = "20s"
        DRAIN_MIN_HEALTHY_TIME = "5s"
        DRAIN_CONSUL_MODE      = var.service_provider == "consul" ? "auto" : "off"
        CONSUL_HTTP_ADDR       = var.consul_address
      }

      resources {
        cpu    = 200
        memory = 128
      }
    }
  }
}
