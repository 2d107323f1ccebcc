"""What a program may ask for, and the tensor graph that holds its arithmetic.

Everything here is a frozen value or a pure function: no torch, no I/O, no clock, no global state.
"""

FIRST_CONTRACT = "ieee-1"
"""The default numerics. Its graphs were stored before there was a choice, and do not name it."""
