# One image runs as the controller and as the agent. Every namespace that uses the agent must be able to pull it.
image:
  repository: drain-agent
  # The default is the chart's appVersion.
  tag: ""
  # This applies to the controller only, as imagePullSecrets does.
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2

# Serve only these namespaces, and get no access to pods elsewhere. They must exist. Empty means all.
# The controller's own namespace and kube-system are never served.
namespaces: []

certificate:
  # The certificate is renewed after two thirds of this time.
  lifetime: 2160h

certManager:
  # Let cert-manager issue the certificate. The controller still publishes its authority.
  enabled: false
  # An issuer that writes ca.crt. The default is a self-signed one, which the chart creates.
  issuerRef: {}

podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  labels: {}
  interval: 15s

webhook:
  # The API server must be able to reach the pods on this port. GKE's private clusters allow 10250 by default.
  port: 10250
  # How long the API server waits for an answer before it admits the pod without the agent.
  timeoutSeconds: 5

resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 512Mi

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
