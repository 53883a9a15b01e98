"""Jobs as people write them, for the injector's tests."""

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

SAMPLES = {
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
