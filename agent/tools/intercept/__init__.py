"""`drain-agent intercept`: the kernel's rules for transparent mode. docs/client-address.md explains them."""
