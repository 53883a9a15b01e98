"""`inject` and `uninject`: add the agent to a Kubernetes manifest or a Nomad job, and take it out again."""
