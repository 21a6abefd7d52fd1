"""Converts a PyTorch module into layers and formulas. docs/from-torch.md describes it.

capture.py exports the module, lower.py sends each op through table.py, text.py writes the result
as YAML, and check.py compares it with the module.
"""

from .convert import from_torch
from .model import ConversionError, Model

__all__ = ["ConversionError", "Model", "from_torch"]
