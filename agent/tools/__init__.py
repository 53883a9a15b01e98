"""The commands that are not the agent itself. Only the CLI imports them."""
