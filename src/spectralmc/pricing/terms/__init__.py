"""Terms that a desk's file may state, and that no model here prices: a module for each family."""
