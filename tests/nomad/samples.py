"""Jobs as people write them, for the injector's tests."""

import json

HTTP_CHECK = """check {
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "3s"
      }"""

DOCKER = f"""# Café's shop.
job "shop" {{
  group "web" {{
    count = 2

    network {{
      mode = "bridge"
      port "http" {{ to = 8080 }}
    }}

    service {{
      name = "shop"
      port = "http" # for Traefik

      {HTTP_CHECK}
    }}

    task "app" {{
      driver = "docker"

      config {{
        image      = "shop:1"
        entrypoint = ["/shop"]
        args       = ["serve"]
      }}
    }}
  }}
}}
"""
END_OF_GROUP = "  }\n}\n"


def changed(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new, 1)
    return text


def in_task(text, line):
    return changed(text, "      config {", f"      {line}\n      config {{")


def in_check(text, line):
    return changed(text, '        timeout  = "3s"', f'        timeout  = "3s"\n        {line}')


def in_group(text, lines):
    return text.removesuffix(END_OF_GROUP) + f"    {lines}\n{END_OF_GROUP}"


def with_port(text, label, number, service=True):
    text = changed(text, '      port "http"', f'      port "{label}" {{ to = {number} }}\n      port "http"')
    return (
        in_group(text, f'service {{\n      name = "{label}"\n      port = "{label}"\n    }}')
        if service
        else text
    )


def with_task(text, name, line=""):
    return in_group(text, f'task "{name}" {{\n driver = "docker"\n {line}\n config {{ image = "x" }}\n }}')


DOCKER_ON_HOST = changed(DOCKER, '      mode = "bridge"\n', "", "image ", 'ports = ["http"]\n        image ')
RAW_EXEC = changed(
    DOCKER,
    *('      mode = "bridge"\n', "", "{ to = 8080 }", "{}", '"docker"', '"raw_exec"'),
    *('        image      = "shop:1"\n', "", 'entrypoint = ["/shop"]', 'command    = "/usr/bin/shop"'),
)
CONNECT = changed(
    DOCKER,
    *('      port "http" { to = 8080 }\n', "", '"http" # for Traefik', '"8080"'),
    *(HTTP_CHECK, "connect {\n        sidecar_service {}\n      }"),
)
TRANSPARENT_PROXY = changed(
    CONNECT, "sidecar_service {}", "sidecar_service {\n proxy {\n transparent_proxy { } \n }\n }"
)
LONE = changed(DOCKER, "count = 2", "count = 1")
COMPUTED = 'variable "start" {\n  default = ["/shop"]\n}\n' + changed(
    in_task(DOCKER, 'env = { A = "1" }'), '["/shop"]', "var.start"
)

NO_COMMAND = changed(DOCKER, '        entrypoint = ["/shop"]\n        args       = ["serve"]\n', "")
STATIC_ON_HOST = changed(DOCKER_ON_HOST, "{ to = 8080 }", "{ static = 80 }")
RESTARTED_BY_CHECKS = changed(DOCKER, 'name = "shop"', 'name = "shop"\n      check_restart { limit = 3 }')
EXPOSED_STATIC = changed(
    in_check(DOCKER, "expose   = true"),
    *(
        "{ to = 8080 }",
        "{ static = 8080 }",
        'name = "shop"',
        'name = "shop"\n      connect {\n sidecar_service {}\n }',
    ),
)
ON_THE_ALLOCATIONS_ADDRESS = changed(
    in_check(DOCKER, 'address_mode = "alloc"'),
    *('"bridge"', '"cni/flat"', 'port = "http" # for Traefik', 'port = 8080\n      address_mode = "alloc"'),
)
OLD_STYLE = """job "shop" {
  group "web" {
    count = 2
    task "app" {
      driver = "docker"
      config {
        image = "shop:1"
        port_map {
          http = 8080
        }
      }
      service {
        name     = "${NOMAD_JOB_NAME}-${NOMAD_TASK_NAME}"
        provider = "nomad"
        port     = "http"
        tags = [
          "a", # first
        ]
      }
      resources {
        network { # since 0.9
          mbits = 10

          port "http" {}
        }
      }
    }
  }
}
"""
FROM_VARIABLES = 'variable "mode" { default = "bridge" }\nlocals {\n  label = "http"\n}\n' + changed(
    DOCKER, 'mode = "bridge"', "mode = var.mode", 'port = "http"', 'port = "${local.label}"'
)


def with_proxy(line):
    return changed(CONNECT, "sidecar_service {}", f"sidecar_service {{\n proxy {{ {line} }}\n }}")


def inspection(name="shop:1", **config):
    """As `docker image inspect` prints it."""
    return json.dumps([{"RepoTags": [name], "RepoDigests": [], "Config": {"Entrypoint": None} | config}])


SAMPLES = {
    "connect native": (changed(DOCKER, HTTP_CHECK, "connect { native = true }"), []),
    "a service that names a static port by its number": (
        changed(STATIC_ON_HOST, 'port = "http"', "port = 80"),
        [],
    ),
    "the image's own command": (
        NO_COMMAND,
        ["--inspect", inspection(Cmd=["sh", "-c", "shop ${PORT:-80} ${A} %{x}"])],
    ),
    "a static port that Docker maps": (STATIC_ON_HOST, []),
    "check_restart on the service": (RESTARTED_BY_CHECKS, []),
    "connect, static and exposed": (EXPOSED_STATIC, []),
    "connect, on another loopback address": (with_proxy('local_service_address = "127.0.0.2"'), []),
    "the allocation's address": (ON_THE_ALLOCATIONS_ADDRESS, []),
    "network and service in the task": (OLD_STYLE, []),
    "values from variables": (FROM_VARIABLES, []),
    "a long shutdown_delay": (in_task(DOCKER, 'shutdown_delay = "1m"'), []),
    "settings": (DOCKER, ["--set=DRAIN_MIN_DELAY=30s", "--consul-identity", "--app=app"]),
    "java": (changed(RAW_EXEC, "raw_exec", "java", "command ", "jar_path"), []),
    "docker": (DOCKER, []),
    "docker on the host's network": (DOCKER_ON_HOST, []),
    "raw_exec": (RAW_EXEC, []),
    "exec, with a one-line config": (
        changed(
            RAW_EXEC,
            "raw_exec",
            "exec",
            "config {\n        c",
            "config {c",
            '\n        args       = ["serve"]\n      }',
            "}",
        ),
        [],
    ),
    "connect": (CONNECT, []),
    "the mesh's transparent proxy": (TRANSPARENT_PROXY, []),
    "transparent": (DOCKER, ["--transparent"]),
    "lone": (LONE, []),
    "static port": (changed(DOCKER, "{ to = 8080 }", "{ static = 80 }"), []),
    "two ports": (with_port(DOCKER, "grpc", 9090), []),
    "two ports, transparent": (with_port(DOCKER, "grpc", 9090), ["--transparent"]),
    "a check that cannot move": (in_check(DOCKER, "check_restart { limit = 3 }"), []),
    "computed values": (COMPUTED, []),
    "tabs, and a list on many lines": (
        changed(DOCKER, '["/shop"]', '[\n          "/shop", # ours\n        ]').replace("  ", "\t"),
        [],
    ),
}
