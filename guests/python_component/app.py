"""The Python workload as a component's export."""

import workload


class WitWorld:
    def run(self, rounds: int) -> int:
        return workload.main(rounds)
