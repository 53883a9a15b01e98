"""`drain-agent run`: the one place that connects the agent's parts to each other."""
