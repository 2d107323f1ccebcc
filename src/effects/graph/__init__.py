"""The tensor graph: primitives, the immutable graph, and the expressions that build it."""

from effects.graph.graph import Equation, Graph
from effects.graph.types import DType, GraphError, Shape, TensorType
from effects.graph.value import Operand, Value

__all__ = ["DType", "Equation", "Graph", "GraphError", "Operand", "Shape", "TensorType", "Value"]
