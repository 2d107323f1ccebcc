"""Which tokens run in each step, and which token comes next."""
