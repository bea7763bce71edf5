"""Code shared by the exporters that send to a server."""
