"""Which rows lie in which block, in shapes that few compilations serve."""

from collections.abc import Callable

import numpy as np

from jaxlin.arrays import Array, bucket, on_cpu

# A block stays in the second-level cache between its two products.
BLOCK_VALUES, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 2**14, 128, 1024
# On an accelerator a loop step costs as much as the products of thousands of rows.
ACCELERATOR_BLOCK_ROWS = 2**14
# With one cell, the first blocks take one in this many from all along the table.
SAMPLED_SHARE = 8

# By the shape of a block: the numbers of blocks that this process has used.
_counts: dict[tuple[int, int], set[int]] = {}


def roomy(blocks: int, shape: tuple[int, int]) -> int:
    """A number of blocks that has been compiled for, or else one that leaves some to spare."""
    known = _counts.setdefault(shape, set())
    fitting = [count for count in known.copy() if blocks <= count <= 2 * blocks]
    known.add(count := min(fitting, default=bucket(blocks + blocks // 8 + 1)))
    return count


def tight(blocks: int, shape: tuple[int, int]) -> int:
    """With little to spare, and the same in every process."""
    return bucket(blocks)


def arrange(
    cell_rows: list[Array], shape: tuple[int, int], cells: int, room: Callable[..., int]
) -> tuple[Array, Array]:
    """The row in each place of each block, -1 in the padding, and each block's cell.

    Its shape follows that of `X` and a bound on the `cells`, so new folds compile nothing.
    """
    rows, features = shape
    fitting = max(1 << (BLOCK_VALUES // features).bit_length(), FEWEST_BLOCK_ROWS)
    most = min(MOST_BLOCK_ROWS, fitting) if on_cpu() else ACCELERATOR_BLOCK_ROWS
    size = min(most, max(16, 1 << (rows // (4 * cells)).bit_length()))
    count = room(rows // size + cells, (size, features))
    places, block_cell, used = np.full(count * size, -1), np.zeros(count, int), 0
    for cell, members in enumerate(cell_rows):
        places[used * size :][: len(members)] = members
        block_cell[used:] = cell
        used += -(-len(members) // size)
    order = np.arange(count)
    if is_one_cell(cell_rows):
        order[:used] = np.argsort(order[:used] % SAMPLED_SHARE, kind="stable")
    return places.reshape(count, size)[order], block_cell


def is_one_cell(cell_rows: list[Array]) -> bool:
    return sum(len(rows) > 0 for rows in cell_rows) == 1
