# Helm 4 runs a post-renderer only as a plugin. This one calls the drain-agent that is on PATH.
# See docs/kubernetes.md.
apiVersion: v1
type: postrenderer/v1
name: drain-agent
version: 0.3.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: drain-agent
      args: [inject]
