"""Counters and histograms as plain dictionaries. Those of `prometheus_client` take a lock for every update."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, product

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

Labels = tuple[str, ...]


class Counter:
    """A Prometheus counter, with a total for each combination of labels."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self._heading = f"planray_{name}", meaning
        self._labels = labels
        self.counts: defaultdict[Labels, float] = defaultdict(float)

    def expect(self, *values: Iterable[str]) -> None:
        """Start every combination of `values` at zero. Prometheus sees no increase in a series' first sample."""
        for labels in product(*values):
            self.counts[labels] += 0

    def family(self) -> Metric:
        family = CounterMetricFamily(*self._heading, labels=self._labels)
        for labels, count in self.counts.items():
            family.add_metric(labels, count)
        return family


class Histogram:
    """A Prometheus histogram, with buckets for each combination of labels."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float], *labels: str) -> None:
        self._heading = f"planray_{name}", meaning
        self._labels = labels
        self._bounds = bounds
        # A count for each bound, one for what is beyond them, and the sum.
        self._cells: defaultdict[Labels, list[float]] = defaultdict(lambda: [0] * (len(bounds) + 2))

    def expect(self, *values: Iterable[str]) -> None:
        for labels in product(*values):
            self._cells[labels][-1] += 0

    def observe(self, labels: Labels, value: float) -> None:
        cells = self._cells[labels]
        cells[bisect_left(self._bounds, value)] += 1
        # The clocks of two machines can put an end before its start.
        if value > 0:
            cells[-1] += value

    def family(self) -> Metric:
        family = HistogramMetricFamily(*self._heading, labels=self._labels)
        bounds = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        for labels, (*counts, total) in self._cells.items():
            family.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
        return family


def gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"planray_{name}", meaning, labels=[label])
    for text, value in values.items():
        family.add_metric([text], value)
    return family
