"""The health checkers that the agent recognises. Their requests do not count as new clients."""

# Each checker's User-Agent header begins with one of these.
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
