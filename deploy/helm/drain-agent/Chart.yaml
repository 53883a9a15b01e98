apiVersion: v2
name: drain-agent
description: Adds drain-agent to labelled pods, and turns their drains into Events and metrics
type: application
version: 0.3.0
appVersion: 0.3.0
# The agent is a native sidecar, which older clusters reject.
kubeVersion: ">=1.29.0-0"
