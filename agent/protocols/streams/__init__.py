"""Responses that may never end: where each kind may be ended, and with what bytes."""
