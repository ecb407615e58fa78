"""Whether we run in a notebook. Asking imports nothing."""

import sys
from typing import Any


def notebook_shell() -> Any:
    """The IPython shell, or `None` if it has no kernel: in a terminal it shows no HTML."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None
