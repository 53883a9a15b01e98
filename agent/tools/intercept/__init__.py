"""`drain-agent intercept`: installs the kernel's rules that redirect the app's ports to the agent."""
