"""The boundary: the only layer that knows of DataFrames, labels, dtypes and error wording."""

from jaxlin.inputs import batch, cv, descent, problem, ranges, settings, tables, validation

__all__ = ["batch", "cv", "descent", "problem", "ranges", "settings", "tables", "validation"]
