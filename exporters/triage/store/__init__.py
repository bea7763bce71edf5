"""The triage store: writes and queries, with one implementation for SQLite and PostgreSQL.

Each function takes a connection inside a transaction. Every write is idempotent, because any batch may be
redelivered.
"""
