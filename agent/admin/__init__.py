"""What operators and platforms read: HTTP routes, metrics and the report."""
