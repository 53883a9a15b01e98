"""What the agent costs, beside its peers. See results.md."""
