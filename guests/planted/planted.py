"""Each mode has one line to find, which is marked, among others that look as busy."""

import statistics
import sys

log: list[bytes] = []


def scores(turn: int) -> list[int]:
    return list(range(turn, turn + 200))


def spread(values: list[int]) -> float:
    return statistics.pstdev(values)  # planted: slow


def remember(turn: int) -> None:
    entry = bytes([turn % 256]) * 4000  # planted: leak
    log.append(entry)


def export(turn: int) -> int:
    image = bytes([turn % 256]) * (24 << 20)  # planted: peak
    return len(image)


def main(mode: str) -> None:
    total = 0.0
    for turn in range(4000):
        values = scores(turn)
        if mode == "slow":
            total += spread(values)
        elif mode == "leak":
            remember(turn)
        elif mode == "peak" and turn == 2000:
            total += export(turn)
    print(total, len(log))


main(sys.argv[1])
