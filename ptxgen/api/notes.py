"""What the calls say of their choices."""

import logging
import sys
from functools import cache

from ptxgen.common.files import printable

log = logging.getLogger("ptxgen")


@cache
def say_once(text: str) -> None:
    """For what a user must not miss. It goes to standard error, unless the program has set up logging."""
    if log.hasHandlers() or not log.isEnabledFor(logging.WARNING):
        log.info("%s", text)
    else:
        print(f"ptxgen: {printable(text)}", file=sys.stderr)
