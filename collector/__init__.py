"""The runtime and the plugin contract."""
