"""The contract `ieee-1`, which `documents/numerics.md` states. Its bits never change."""
