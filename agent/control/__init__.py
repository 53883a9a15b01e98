"""The control directory, and the light commands that use it."""
