# Café's shop.
job "shop" {
	group "web" {
		count = 2

		network {
			mode = "bridge"
			port "http" { # drain-agent: was { ... }
				static = 0 /* drain-agent: was 80 */
				to = 80 # added by drain-agent
			}
			port "drain_http" { # added by drain-agent
				static = 80
				to     = 7710
			}
			port "drain" { to = 7711 } # added by drain-agent
		}

		service {
			name = "shop"
			port = "drain_http" /* drain-agent: was "http" */ # for Traefik

			check {
				type		 = "http"
				path		 = "/health"
				interval = "10s"
				timeout	= "3s"
				port = "http" # added by drain-agent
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
			driver = "docker"

			config {
				image			= "shop:1"
				entrypoint = ["/bin/sh", "${NOMAD_ALLOC_DIR}/drain-launcher.sh", /* drain-agent: up to here */ "/shop"]
				args			 = ["serve"]
			}
			kill_timeout = "27s" # added by drain-agent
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
				args            = ["run"]
				cap_drop        = ["all"]
				readonly_rootfs = true
			}
			env {
				DRAIN_LISTEN       = "7710"
				DRAIN_APP_ADDRESS  = "${NOMAD_PORT_http}"
				DRAIN_APP_SOURCE   = "local"
				DRAIN_STREAM_GRACE = "auto"
				CONSUL_HTTP_ADDR   = "${attr.unique.network.ip-address}:8500"
				DRAIN_HOLD         = "off"
			}
		}
	}
}
