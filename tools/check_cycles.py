"""Fail if files import each other in a ring, late imports and those for typing included.

import-linter checks the files and folders that lie side by side. This also sees the rings that go
through a package's own `__init__.py`.
"""

import graphlib
import sys

import grimp

graph = grimp.build_graph("spectralmc", "interpreters", "effects", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    graphlib.TopologicalSorter(imports).prepare()
except graphlib.CycleError as error:
    sys.exit("an import cycle: " + " -> ".join(reversed(error.args[1])))
