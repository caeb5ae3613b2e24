"""From stored format version 1 to the current one. Nothing else knows what version 1 looked like."""

from pathlib import Path
from typing import Any

import numpy as np

Document = dict[str, Any]
Arrays = dict[str, np.ndarray]


def from_version_1(path: Path, kind: str, document: Document, arrays: Arrays) -> None:
    """Change a file's content, as it was read, in place."""
