"""The `hwtrace` command."""

import signal
import sys
from typing import NoReturn

from . import _native


def main() -> NoReturn:
    # Python ignores this signal, and a program that `record` starts would inherit that.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    _native.main(["hwtrace", *sys.argv[1:]])


if __name__ == "__main__":
    main()
