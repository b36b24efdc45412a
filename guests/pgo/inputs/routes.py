"""Shortest routes in a graph, and a report of them as text. Usage: routes.py ROUNDS"""

import sys


class Queue:
    """A binary heap of distances and places, nearest first."""

    def __init__(self) -> None:
        self.items: list[tuple[int, int]] = []

    def push(self, distance: int, place: int) -> None:
        items = self.items
        at = len(items)
        items.append((distance, place))
        while at and items[(at - 1) // 2][0] > distance:
            parent = (at - 1) // 2
            items[at], items[parent] = items[parent], items[at]
            at = parent

    def pop(self) -> tuple[int, int]:
        items = self.items
        items[0], items[-1] = items[-1], items[0]
        first, at = items.pop(), 0
        while (child := 2 * at + 1) < len(items):
            if child + 1 < len(items) and items[child + 1] < items[child]:
                child += 1
            if items[at] <= items[child]:
                break
            items[at], items[child] = items[child], items[at]
            at = child
        return first


def main(rounds: int) -> int:
    total = 0
    for shift in range(1, rounds + 1):
        roads = [
            [((start * step + shift) % 300, 1 + start * step % 13) for step in (1, 7, 31)]
            for start in range(300)
        ]
        best: dict[int, int] = {}
        queue = Queue()
        queue.push(0, 0)
        while queue.items:
            distance, place = queue.pop()
            if place not in best:
                best[place] = distance
                for to, length in roads[place]:
                    queue.push(distance + length, to)
        report = "\n".join(f"town {place}: {distance} km" for place, distance in best.items())
        total += sum(line.endswith(("0 km", "5 km")) for line in report.splitlines())
    return total


if __name__ == "__main__":
    print(main(int(sys.argv[1])))
