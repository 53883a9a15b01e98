"""The settings: where they are read from, and what makes them valid."""
