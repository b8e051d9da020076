from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from pymm.devices.base import Geometry, Properties
from pymm.kernels.base import Space, require
from pymm.kernels.strided import StridedKernel
from pymm.problem import ALIGNMENT, Problem

_SIZES = (16, 32, 64, 128)
_DEFAULTS = {8: (128, 64, 16), 16: (64, 64, 8)}  # tile_m, tile_n and depth, by the bytes in an element


@dataclass(frozen=True, repr=False)
class DoubleMatmul(StridedKernel):
    """float64 and complex128 on the tensor cores. A size left at 0 takes the default for the type."""

    name = "double"
    idea = "float64 and complex128 on the double-precision tensor cores"
    template_name = "doubles.cu.j2"
    dtypes = (np.dtype("float64"), np.dtype("complex128"))
    space: ClassVar[Space] = {"tile_m": _SIZES[1:], "tile_n": _SIZES[1:], "depth": (8, 16)}

    dtype: DTypeLike = np.float64
    _: KW_ONLY
    tile_m: int = 0
    tile_n: int = 0
    depth: int = 0
    stages: int = 3

    @property
    def tile(self) -> tuple[int, int]:
        return self.tile_m, self.tile_n

    @property
    def warp_tile(self) -> tuple[int, int]:
        """A quarter of the tile, if its sums fit in 128 registers a thread."""
        return min(max(self.tile_m // 2, 16), 512 // self.element.itemsize), min(self.tile_n // 2, 32)

    @property
    def threads(self) -> int:
        return 32 * (self.tile_m // self.warp_tile[0]) * (self.tile_n // self.warp_tile[1])

    @property
    def blocks_per_sm(self) -> int:
        return (
            256
            // self.threads
            * (1 if self.warp_tile[0] * self.warp_tile[1] * self.element.itemsize > 4096 else 2)
        )

    def _geometry(self, problem: Problem) -> Geometry:
        # A line of K-major tiles has 4 spare elements, which is more padding than the other layout has.
        shared = self.stages * sum(self.tile) * (self.depth + 4) * self.element.itemsize
        return replace(super()._geometry(problem), shared=shared)

    def obstacle(self, properties: Properties) -> str | None:
        if properties.capability < (8, 0):
            return self._too_old(properties, "compute capability 8.0")
        return None

    @property
    def width(self) -> int:
        return ALIGNMENT // self.element.itemsize

    def _settle_parameters(self) -> None:
        super()._settle_parameters()
        for name, default in zip(
            ("tile_m", "tile_n", "depth"), _DEFAULTS[self.element.itemsize], strict=True
        ):
            self._set(name, getattr(self, name) or default)
            self._require_one_of(name, (8, 16, 32) if name == "depth" else _SIZES)
        self._require_one_of("stages", (2, 3, 4))
        sizes = f"A {self.tile_m} x {self.tile_n} x {self.depth} tile"
        require(self.threads <= 256, f"{sizes} of {self.dtype} needs more registers than an SM has.")
        self._require_loadable(sizes, self.depth, self.width)

    def _variables(self, problem: Problem) -> dict[str, object]:
        warp_m, warp_n = self.warp_tile
        more = {"WARP_M": warp_m, "WARP_N": warp_n, "STAGES": self.stages, "HAS_BETA": problem.has_beta}
        return self._loader_variables(problem, self.depth, self.width) | more
