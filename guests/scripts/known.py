"""Work whose profile is known. Usage: known.py split|stacks|builtins|heap ROUNDS"""

import sys
import traceback
import tracemalloc
from collections.abc import Callable, Generator, Iterator

kept: list[object] = []


def spin(turns: int) -> int:
    total = 0
    for i in range(turns):
        total = (total * 31 + i) % 1000003
    return total


def heavy() -> None:
    spin(3000)


def light() -> None:
    spin(1000)


def split(rounds: int) -> None:
    for _ in range(rounds):
        heavy()
        light()


def witness(rounds: int) -> int:
    """Prints its callers as Python sees them, then allocates and works beneath them."""
    frames = reversed(list(traceback.walk_stack(sys._getframe(1))))
    names = [frame.f_code.co_qualname for frame, _ in frames]
    stack = zip(names, traceback.extract_stack()[:-1], strict=True)
    print(";".join(f"{name} {at.filename}:{at.lineno}" for name, at in stack))
    kept.append(bytes(4096))
    return spin(rounds)


class Größe:
    def __init__(self, rounds: int) -> None:
        self.value = self.測る(rounds)

    def 測る(self, rounds: int) -> int:
        def 𠮷() -> int:
            return witness(rounds)

        return 𠮷()


def generate(rounds: int) -> Iterator[int]:
    yield 0
    yield witness(rounds)


def delegate(rounds: int) -> Iterator[int]:
    yield from generate(rounds)


class Pause:
    def __await__(self) -> Generator[None, None, None]:
        yield


async def inner(rounds: int) -> None:
    await Pause()
    witness(rounds)


async def outer(rounds: int) -> None:
    await inner(rounds)


def reload(rounds: int) -> None:
    """Each version is freed before the next is made, and so is likely to get its address."""
    for version in range(3):
        gap = "\n" * (1 + 5000 * version)
        source = f"def version_{version}():{gap}    witness({rounds})\nversion_{version}()"
        names: dict[str, object] = {"witness": witness}
        exec(compile(source, f"<módulo {version}>", "exec"), names)
        names.clear()


def stacks(rounds: int) -> None:
    for _ in range(2):
        Größe(rounds)
    sum(delegate(rounds))
    coroutine = outer(rounds)
    coroutine.send(None)
    try:
        coroutine.send(None)
    except StopIteration:
        pass
    kept.append([witness(turns) for turns in [rounds]])
    kept.append(sorted([rounds], key=lambda turns: witness(turns)))
    reload(rounds)


def builtins(rounds: int) -> None:
    numbers = [i * 7919 % 10007 for i in range(10000)]
    for _ in range(rounds):
        sorted(numbers)


def allocate(rounds: int) -> list[object]:
    blocks: list[object] = []
    for size in range(1000, 1000 + rounds):
        blocks.append(bytes(size))
        blocks.append("x" * (size // 4))
        bytearray(size).extend(bytes(size))
    return blocks


def heap(rounds: int) -> None:
    """Prints, for each line of `allocate`, the objects and bytes that it has left in use."""
    tracemalloc.start()
    blocks = allocate(rounds)
    snapshot = tracemalloc.take_snapshot()
    tracemalloc.stop()
    kept.append(blocks)
    first = allocate.__code__.co_firstlineno
    for each in snapshot.statistics("lineno"):
        place = each.traceback[0]
        if place.filename == __file__ and first <= place.lineno < first + 7:
            print(place.lineno, each.count, each.size, flush=True)


def main(mode: str, rounds: int) -> None:
    modes: list[Callable[[int], None]] = [split, stacks, builtins, heap]
    next(each for each in modes if each.__name__ == mode)(rounds)
    sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
    # Ending in the usual way would free what is in use.
    __import__("os")._exit(0)
