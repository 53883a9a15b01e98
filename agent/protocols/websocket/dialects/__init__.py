"""Dialects are the protocols that run inside a WebSocket and whose calls the agent can count."""
