"""The reproducibility proof: programs whose results must have the committed digests everywhere.

`suite` lists the cases, and `checking` compares them. `documents/proof.md` gives the argument.
"""
