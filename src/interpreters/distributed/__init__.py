"""The interpreter of effects between the workers of a job."""
