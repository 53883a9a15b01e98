# For a checked workload, whose first container is the app. Cilium, EKS's network policies and Kubernetes
# before 1.33 look for a port's name only on ordinary containers, so the agent's ports are listed there.
- op: test
  path: /spec/template/spec/initContainers/0/name
  value: drain-agent
- op: move
  from: /spec/template/spec/initContainers/0/ports/0
  path: /spec/template/spec/containers/0/ports/-
- op: move
  from: /spec/template/spec/initContainers/0/ports/0
  path: /spec/template/spec/containers/0/ports/-
- op: remove
  path: /spec/template/spec/initContainers/0/ports
