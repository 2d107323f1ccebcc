"""What a program may ask for, and the tensor graph that holds its arithmetic.

Everything here is a frozen value or a pure function: no torch, no I/O, no clock, no global state.
"""
