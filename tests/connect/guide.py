"""The commands of docs/nomad.md, which the Connect tests run as they are written."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/nomad.md"
AGENT_IMAGE = "registry.example.com/drain-agent:0.3.0"
_INJECT = f'drain-agent inject --image {AGENT_IMAGE} --inspect "$(docker image inspect shop:1)"'

INJECT = f"{_INJECT} shop.nomad.hcl > drained.nomad.hcl"
RUN = "nomad job run drained.nomad.hcl"
VALIDATE = 'nomad alloc exec -task drain-agent "$ALLOC" drain-agent validate'
READ_REPORTS = 'nomad alloc logs -stderr -task drain-agent "$ALLOC" | grep outcome'
STOP = 'nomad alloc stop "$ALLOC"'
RESTART = 'nomad alloc restart -task app "$ALLOC"'
INJECT_JSON = f"nomad job run -output shop.nomad.hcl | {_INJECT} > drained.json"
RUN_JSON = "nomad job run -json drained.json"
UNINJECT = "drain-agent uninject drained.nomad.hcl > shop.nomad.hcl"
RUN_PLAIN = "nomad job run shop.nomad.hcl"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
