"""The one reader and writer of users' tables."""

from spectralmc.tables.logs import parse_log
from spectralmc.tables.reading import parse_table, read_table, require_free
from spectralmc.tables.table import Table

__all__ = ["Table", "parse_log", "parse_table", "read_table", "require_free"]
