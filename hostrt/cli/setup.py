"""`hostrt setup`."""

from argparse import Namespace

from hostrt.backends.kompute.setup import install_kp
from hostrt.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    add_command(commands, "setup", run).add_argument("component", choices=["kompute"], help="what to build")


def run(_: Namespace) -> None:
    """Build the pinned kp and hostrt's extension into this Python environment, for the Kompute backend."""
    install_kp()
    print("kp and the extension are installed; `hostrt doctor` tests them")
