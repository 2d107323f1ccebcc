"""The interpreter of effects on the process, the machine and the model hub."""
