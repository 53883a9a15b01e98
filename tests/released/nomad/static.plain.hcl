# Café's shop.
job "shop" {
	group "web" {
		count = 2

		network {
			mode = "bridge"
			port "http" { static = 80 }
		}

		service {
			name = "shop"
			port = "http" # for Traefik

			check {
				type		 = "http"
				path		 = "/health"
				interval = "10s"
				timeout	= "3s"
			}
		}

		task "app" {
			driver = "docker"

			config {
				image			= "shop:1"
				entrypoint = ["/shop"]
				args			 = ["serve"]
			}
		}
	}
}
