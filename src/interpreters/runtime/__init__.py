"""Memory and tensors on a device, and what an engine must supply to run graphs on them."""
