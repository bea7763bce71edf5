"""Alembic's environment script. The caller holds the transaction and the write lock."""

from alembic import context

from exporters.triage.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
