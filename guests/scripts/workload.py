"""Objects, sorting, strings and calls. Usage: workload.py ROUNDS"""

import sys


class Order:
    def __init__(self, item: str, price: int) -> None:
        self.item = item
        self.price = price


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def main(rounds: int) -> int:
    total, state = 0, 1
    for _ in range(rounds):
        orders = []
        for _ in range(300):
            state = state * 48271 % 2147483647
            orders.append(Order(f"item-{state % 97}", state % 1000))
        by_item: dict[str, int] = {}
        for order in sorted(orders, key=lambda order: order.price):
            by_item[order.item] = by_item.get(order.item, 0) + order.price
        total += len(" ".join(by_item).replace("item", "x").split()) + fibonacci(16)
    return total


if __name__ == "__main__":
    print(main(int(sys.argv[1])))
