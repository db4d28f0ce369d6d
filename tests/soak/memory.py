"""Whether what the nodes hold stays flat."""

from statistics import median

from harness import processes
from soak.loads import Load

# From the run's second quarter, when caches have filled, to its last.
MOST_GROWTH = {"bytes": 1.10, "descriptors": 1.25}


class Memory(Load):
    """Samples each node together with its `tunic run` and its helper."""

    pause = 5

    def __init__(self, net, names):
        super().__init__(net)
        self.samples = {(name, kind): [] for name in names for kind in MOST_GROWTH}

    def step(self):
        meters = {"bytes": processes.private_bytes, "descriptors": processes.descriptors}
        for (name, kind), samples in self.samples.items():
            samples.append(meters[kind](processes.family(self.net[name].pid)))
        return True

    def quarters(self):
        """For each node and kind, the median of each quarter of the run."""
        for (name, kind), samples in self.samples.items():
            size = len(samples) // 4
            yield name, kind, [median(samples[n * size : (n + 1) * size]) for n in range(4)]
