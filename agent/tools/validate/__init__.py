"""`drain-agent validate`: checks the settings and the surroundings."""
