"""`hostrt compile` from a checkout, installed or not. With no arguments it compiles shaders/."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from hostrt.cli import main

sys.exit(main(["compile", *sys.argv[1:]]))
