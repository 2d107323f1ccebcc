"""Validation: all that can be checked and measured on one device, as a report with a verdict."""
