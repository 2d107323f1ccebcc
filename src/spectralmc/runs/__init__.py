"""Run folders: what a run leaves on disk."""

from spectralmc.runs.folder import RunContents, read_run, write_run

__all__ = ["RunContents", "read_run", "write_run"]
