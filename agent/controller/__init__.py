"""`drain-agent controller`: gives the agent to labelled Kubernetes pods, and publishes their drains.

Two independent halves share one cache of the cluster. The webhook (admission.py) answers from that cache and
has no side effects. The pod watch (pods.py) writes every Event: one for each drain (drains.py), and one for
each workload that the agent could not be added to (audit.py). Replicas are equal, and elect no leader.
"""
