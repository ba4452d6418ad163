"""What the processes tell each other outside compiled code."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jaxlin.blocks import AXIS, Spread
from jaxlin.inputs.shards import LocalRows


class Hosts(NamedTuple):
    """The processes that hold rows: this one alone, or all. Each must make the same calls."""

    spread: Spread

    @classmethod
    def of(cls, X: Any) -> "Hosts":
        devices = jax.devices() if isinstance(X, LocalRows) else X.sharding.device_set
        if len({device.process_index for device in devices}) not in (1, jax.process_count()):
            raise ValueError(
                "X is sharded over only some processes, which is not supported. Use one or all."
            )
        return cls(Spread(Mesh(np.array(sorted(devices, key=lambda one: one.id)), (AXIS,))))

    @property
    def position(self) -> int:
        return jax.process_index() if self.spread.mesh.is_multi_process else 0

    def gather(self, tree: Any) -> Any:
        """Every host's arrays, stacked on a new first axis."""
        tree = jax.tree.map(np.asarray, tree)
        if self.spread.mesh.is_multi_process:
            return multihost_utils.process_allgather(tree)
        return jax.tree.map(lambda leaf: leaf[None], tree)

    def total(self, measure: Callable[[Any], Any], parts: list[Any]) -> Any:
        """The sum of `measure` over every host's `parts`."""
        own = jax.tree.map(lambda *leaves: sum(leaves), *map(measure, parts))
        return jax.tree.map(lambda leaf: leaf.sum(0), self.gather(own))

    def ragged(self, values: np.ndarray) -> list[np.ndarray]:
        """Every host's vector, whatever their lengths."""
        lengths = self.gather(len(values))
        # A power of two, so that few sizes are compiled.
        size = max(1 << int(lengths.max()).bit_length(), 512)
        padded = self.gather(np.pad(values, (0, size - len(values))))
        return [vector[:length] for vector, length in zip(padded, lengths, strict=True)]

    def tell(self, facts: Any) -> list[Any]:
        """Every host's `facts`, which JSON can hold."""
        text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        return [json.loads(vector.tobytes()) for vector in self.ragged(text)]

    @contextmanager
    def raising_together(self) -> Iterator[None]:
        """An error on any host is raised on all, so that none waits. Exchange nothing inside."""
        try:
            yield
        except Exception as error:
            self.tell([isinstance(error, TypeError), str(error) or repr(error)])
            raise
        for index, failure in enumerate(self.tell(None)):
            if failure:
                raise (TypeError if failure[0] else ValueError)(f"On process {index}: {failure[1]}")

    def require_same(self, facts: dict[str, Any]) -> None:
        first, *others = self.tell(facts)
        for index, other in enumerate(others, 1):
            if differing := [name for name in first if first[name] != other[name]]:
                raise ValueError(
                    f"Processes 0 and {index} differ in {', '.join(differing)}. Every process "
                    "must make the same call, on the same columns."
                )
