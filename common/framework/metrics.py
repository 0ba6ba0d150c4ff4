"""A Prometheus registry whose larger collectors are read in several steps of the loop."""

from abc import abstractmethod
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector


class StepwiseCollector(Collector):
    """A collector whose series grow with the cluster."""

    @abstractmethod
    def collect_in_steps(self) -> Iterator[Metric | None]:
        """Yields its families, and None wherever it may pause. The cluster can change during a pause."""

    def collect(self) -> Iterator[Metric]:
        return filter(None, self.collect_in_steps())


class StepwiseRegistry(CollectorRegistry):
    """Reads ordinary collectors in one step, since they do not expect the cluster to change meanwhile."""

    def __init__(self) -> None:
        super().__init__()
        self._stepwise: list[StepwiseCollector] = []

    def register(self, collector: Collector) -> None:
        if isinstance(collector, StepwiseCollector):
            self._stepwise.append(collector)
        else:
            super().register(collector)

    def collect_in_steps(self) -> Iterator[Metric | None]:
        yield from list(super().collect())
        for collector in self._stepwise:
            yield from collector.collect_in_steps()

    def collect(self) -> Iterator[Metric]:
        return filter(None, self.collect_in_steps())
