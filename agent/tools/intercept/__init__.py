"""`drain-agent intercept`: the kernel's rules for transparent mode. docs/client-address.md explains them."""

from agent.tools.intercept.command import main

__all__ = ["main"]
