"""Newton's method with no square matrix, for sparse data and where both dimensions are large."""

from jaxlin.engine.glm import Glm as MatrixFree

__all__ = ["MatrixFree"]
