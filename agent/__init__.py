"""drain-agent. This package is private: the command and its settings are the interface."""

__version__ = "0.3.0"
