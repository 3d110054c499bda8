from collections.abc import Callable

class Tensor:
    """A berth_tensor. One on the host offers its memory as a buffer."""

    type: tuple[int, ...]  # the dtype's number, and then the sizes
    address: int

    def __buffer__(self, flags: int, /) -> memoryview: ...

def start(make_exception: Callable[[int], Exception], main_thread: int) -> int:
    """Gives the address of the context that every graph shares."""

def from_buffer(array: object) -> Tensor | None:
    """With no copy; or None if the memory is not dense, or not of a dtype that Berth has."""

def from_dlpack(capsule: object) -> Tensor: ...
def from_address(owned: int) -> Tensor: ...
def run(session: int, names: list[bytes], tensors: list[Tensor]) -> list[Tensor]:
    """Feeds, runs without the GIL, and fetches every result."""
