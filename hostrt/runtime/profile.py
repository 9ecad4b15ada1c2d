"""GPU time per dispatch, from the device's timestamps."""

from dataclasses import dataclass

from hostrt.registry import Kernel


@dataclass(frozen=True)
class Event:
    """One dispatch. Times are in seconds, from the start of the first."""

    kernel: Kernel
    start: float
    duration: float
    nbytes: int  # read plus written, by the kernel's `buffer` attributes


class Profile:
    """Made by `Device.profile`, and filled when its block ends."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    @property
    def seconds(self) -> float:
        """The GPU time of all dispatches."""
        return sum(event.duration for event in self.events)
