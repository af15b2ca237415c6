"""The script that Alembic runs, on the connection that `upgrade` hands it."""

from alembic import context

# Alembic loads this file by its path. A tool that imports every module must not start a migration.
if not __name__.startswith("tilewright."):
    context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
    context.run_migrations()
