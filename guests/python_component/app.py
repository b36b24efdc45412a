"""The Python workload and the known work as a component's exports."""

import known
import workload


class WitWorld:
    def run(self, rounds: int) -> int:
        return workload.main(rounds)

    def known(self, mode: str, rounds: int) -> None:
        known.main(mode, rounds)
