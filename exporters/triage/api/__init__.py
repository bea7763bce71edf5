"""The triage HTTP server: the JSON API, its OpenAPI document and the console's static files."""
