"""Training runs of any workload: their driver, their folders, and the audit of those."""
