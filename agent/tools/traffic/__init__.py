"""The load client behind `drain-agent traffic`, and the demo built on it. Only the CLI imports this."""
