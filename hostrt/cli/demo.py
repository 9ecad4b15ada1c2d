"""`hostrt demo`."""

from argparse import Namespace
from importlib import resources
from pathlib import Path

from hostrt.cli.options import Commands, add_command, add_device_options, check_outputs
from hostrt.errors import ArgumentError, Error
from hostrt.pictures import can_write
from hostrt.runtime import Device
from hostrt.tables import printable, table


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", run)
    parser.add_argument("image", nargs="?", type=Path, metavar="IMAGE", help="default: scikit-image's astronaut")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("demo.png"),
        metavar="FILE",
        help="the picture to write, in the format of its suffix; default: demo.png",
    )
    add_device_options(parser)


def run(options: Namespace) -> None:
    """Pool a photo, train a codebook on its patches, and write the results side by side.

    The codebook has 256 codes. The command prints the times and the PSNR, and needs the `demo` extra.
    """
    try:
        from hostrt import demo

        check_outputs([options.output], [options.image or Path(str(resources.files("skimage.data")), "astronaut.png")])
        if not can_write(options.output):
            raise ArgumentError(f"demo: the output must be a picture, such as demo.png, got {str(options.output)!r}")
        photo = demo.read_photo(options.image)
    except ModuleNotFoundError as error:
        raise Error(f"the demo needs Pillow and scikit-image ({error}): pip install pillow scikit-image") from None
    with Device(options.backend, options.device) as device, device.as_default():
        print(printable(f"device:  {device.name}"), f"backend: {device.backend}", sep="\n")
        print(printable(f"photo:   {options.image or 'astronaut'}, at {photo.shape[1]} x {photo.shape[0]}"), flush=True)
        panels = [*demo.pooled(photo), demo.quantized(photo)]
    rows = [(each.title, f"{each.seconds * 1e3:,.0f} ms", f"{demo.psnr(photo, each.pixels):.2f} dB") for each in panels]
    print(table(("step", "time", "PSNR"), rows))
    demo.write_picture(options.output, photo, panels)
    print(printable(f"wrote {options.output}"))
