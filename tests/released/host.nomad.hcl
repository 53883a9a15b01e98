# drain-agent as a sidecar with no Docker: it is installed on the nodes. See docs/nomad.md.
#
#   balancer ──▶ port "http" ──▶ drain-agent ──▶ app, on 127.0.0.1 at port "app"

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
    count = 2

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

    # Copy this task into your own group.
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
        DRAIN_TIMEOUT          = "20s"
        DRAIN_MIN_HEALTHY_TIME = "5s"
        DRAIN_CONSUL_MODE      = var.service_provider == "consul" ? "auto" : "off"
        CONSUL_HTTP_ADDR       = var.consul_address
      }

      resources {
        cpu    = 200
        memory = 128
      }

      # launcher.sh, for the app's task: it holds the app back on restarts, which ignore `leader`.
      template {
        destination = "${NOMAD_ALLOC_DIR}/drain-launcher.sh"
        data        = <<-LAUNCHER
          [ $# -gt 0 ] || { echo "launcher: give the app's command as arguments" >&2; exit 2; }
          drain_dir=$${DRAIN_CONTROL_DIR:-$NOMAD_ALLOC_DIR/drain-agent}
          drain_signal=$${DRAIN_STOP_SIGNAL:-TERM}
          drain_signal=$${drain_signal#SIG}
          tell_agent() {
            [ -p "$drain_dir/commands" ] && echo "$1 launcher" 1<>"$drain_dir/commands"
          }
          read_until_drained() {
            exec 3<>"$drain_dir/draining" 4<"$drain_dir/draining" 3>&-
            read -r drain_line <&4
          }
          wait_for() {
            while drain_woken=; wait "$1" 2>/dev/null; set -- "$1" $?; do
              [ "$2" -gt 128 ] && [ "$drain_woken" ] || return "$2"
            done
          }
          wait_until_drained() {
            if command -v sleep >/dev/null && read -r drain_seconds <"$drain_dir/timeout"; then
              sleep $((drain_seconds + 1)) &
              drain_timer=$!
              (read_until_drained; kill -s KILL "$drain_timer") &
              wait_for "$drain_timer" && kill -s KILL $! && echo "launcher: gave up waiting for drain-agent" >&2
            else
              read_until_drained &
            fi
            wait_for $!
          }
          stop_app() {
            trap '' TERM INT "$drain_signal"
            drain_app=$!
            [ "$drain_app" ] || exit 143
            [ -f "$drain_dir/hold" ] && echo held >"$drain_dir/hold"
            tell_agent drain && [ -p "$drain_dir/draining" ] && wait_until_drained
            kill -s "$drain_signal" "$drain_app" 2>/dev/null
            drain_woken=1
          }
          for drain_other in HUP QUIT USR1 USR2 ALRM WINCH TTIN TTOU; do
            trap "kill -s $drain_other \$drain_app 2>/dev/null; drain_woken=1" "$drain_other"
          done
          trap stop_app TERM INT "$drain_signal" || { echo "launcher: DRAIN_STOP_SIGNAL names no signal" >&2; exit 2; }
          [ -s "$drain_dir/hold" ] && true >"$drain_dir/hold"
          tell_agent resume
          { (trap - INT QUIT; exec "$@" <&9 9<&-) & } 9<&0
          drain_app=$!
          wait_for "$drain_app"
        LAUNCHER
      }
    }
  }
}
