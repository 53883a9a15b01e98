# For a workload with the label `drain-agent/checked: "true"`. If one of these tests fails the build,
# the component would have wired that pod wrongly: use `drain-agent inject`.

# The app is the first container, and the Service targets its first port by this name.
- op: test
  path: /spec/template/spec/containers/0/ports/0/name
  value: drain-traffic
# It has no hook, and the pod no grace period, that the component would replace.
- op: test
  path: /spec/template/spec/containers/0/lifecycle
  value: null
- op: test
  path: /spec/template/spec/terminationGracePeriodSeconds
  value: null

# The sidecar takes over the name, so the Service suits pods with the agent and without it.
- op: replace
  path: /spec/template/spec/containers/0/ports/0/name
  value: drain-app
