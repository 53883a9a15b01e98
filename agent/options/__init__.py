"""Turns the settings into the small record of options that each part takes."""
