"""Followers of responses that may never end. Each knows where its kind can be ended, and with what bytes."""
