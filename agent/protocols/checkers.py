"""Health checkers that name themselves. They call whether or not a router still sends clients."""

# How each one's User-Agent begins.
CHECKER_AGENTS = (
    b"kube-probe/",
    b"Consul Health Check",
    b"Envoy/HC",
    b"ELB-HealthChecker/",
    b"Amazon-Route53-Health-Check-Service",
    b"GoogleHC/",
    b"Load Balancer Agent",  # Azure Load Balancer
    b"Edge Health Probe",  # Azure Front Door
)
