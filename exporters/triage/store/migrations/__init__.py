"""Alembic revisions. To add one, put it in `versions` and update `HEAD`."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select

# Alembic takes 0.3 s and 8 MiB to import, and only the first start after an upgrade needs it.
lazy from alembic import command
lazy from alembic.config import Config

from exporters.triage.store import schema
from exporters.triage.store.exceptions import DatabaseUnavailableError
lazy from exporters.triage.store.backfill import backfill_derived_data

HEAD = "0002"
VERSION_TABLE = "spantriage_version"

_version_table = Table(VERSION_TABLE, MetaData(), Column("version_num", String(32), primary_key=True))


def upgrade_schema(connection: Connection) -> None:
    if not inspect(connection).has_table(VERSION_TABLE):
        schema.metadata.create_all(connection, checkfirst=False)
        _version_table.create(connection)
        connection.execute(insert(_version_table).values(version_num=HEAD))
        return
    current_version = connection.execute(select(_version_table)).scalar_one()
    if current_version > HEAD:
        raise DatabaseUnavailableError(
            f"schema version {current_version} is newer than the supported version {HEAD}; upgrade spantriage"
        )
    if current_version < HEAD:
        run_revisions(connection)
        # This uses the current code, so it runs after the last revision.
        if current_version < "0002":
            backfill_derived_data(connection)


def run_revisions(connection: Connection, version: str = HEAD) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, version)
