"""Utilities that the core and the built-in components share. They are not part of the plugin API."""
