"""Fetches a model at low priority. In the server's own process, converting it would hold up audio."""

import os
import sys
from pathlib import Path

from voice_server.errors import EngineError

from .process import files_of

if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(19)
    try:
        files_of(sys.argv[1], Path(sys.argv[2])).fetch()
    except EngineError as error:
        print(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(1)
