"""The one reader and writer of users' tables. It takes and gives bytes, and opens no file."""

from spectralmc.tables.reading import parse_table
from spectralmc.tables.table import Table

__all__ = ["Table", "parse_table"]
