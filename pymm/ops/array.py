"""Arrays in a device's memory."""

from math import prod
from types import EllipsisType
from typing import Any, ClassVar, SupportsIndex, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from pymm.devices import get_device
from pymm.devices.base import Buffer, Device
from pymm.kernels.base import Kernel
from pymm.kernels.copy import as_matrices, copy
from pymm.kernels.plan import Plan
from pymm.ops.ordering import ordered
from pymm.ops.streaming import copies
from pymm.ops.streaming.packing import packed, packed_bytes, view_of
from pymm.problem import ALIGNMENT, DType, View, dense_strides

_Index = SupportsIndex | slice | EllipsisType | None


class DeviceArray:
    """A strided array on a GPU or the emulator. `pymm.asarray` makes one."""

    __slots__ = ("device", "dtype", "owner", "pointer", "shape", "strides", "writable")
    __array_ufunc__: ClassVar[None] = None  # so that `numpy_array @ device_array` comes to __rmatmul__

    def __init__(
        self,
        device: Device,
        pointer: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DType,
        owner: object,
        writable: bool = True,
    ) -> None:
        self.device, self.pointer, self.shape, self.strides = device, pointer, shape, strides
        self.dtype, self.writable = dtype, writable
        self.owner = owner  # keeps the memory alive: a Buffer, or a Producer for another library's array

    @classmethod
    def empty(cls, device: Device, shape: tuple[int, ...], dtype: DType) -> "DeviceArray":
        buffer = device.allocate(prod(shape) * dtype.itemsize)
        return cls(device, buffer.pointer, shape, dense_strides(shape, dtype.itemsize), dtype, buffer)

    @classmethod
    def packed_like(cls, device: Device, host: NDArray[Any]) -> "DeviceArray":
        """An empty array whose axes keep `host`'s order in memory. Broadcast ones stay broadcast."""
        view = packed(view_of(host, 0))
        buffer = device.allocate(packed_bytes(view))
        return cls(device, buffer.pointer, view.shape, view.strides, view.dtype, buffer)

    @classmethod
    def from_host(cls, device: Device, host: NDArray[Any]) -> "DeviceArray":
        array = cls.packed_like(device, host)
        copies.upload(device, (cast(Buffer, array.owner), host))
        return array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> "DeviceArray":
        return self.restrided(self.shape[::-1], self.strides[::-1])

    @property
    def mT(self) -> "DeviceArray":
        """Each matrix of a batch transposed."""
        if self.ndim < 2:
            raise ValueError("matrix transpose with ndim < 2 is undefined")
        view = self.view(0).transposed
        return self.restrided(view.shape, view.strides)

    @property
    def c_contiguous(self) -> bool:
        dense = dense_strides(self.shape, self.dtype.itemsize)
        return all(size == 1 or x == y for size, x, y in zip(self.shape, self.strides, dense, strict=True))

    @property
    def base_address(self) -> int:
        return self.pointer - self.pointer % ALIGNMENT

    def view(self, buffer: int) -> View:
        """The layout alone, counted from `base_address`."""
        return View(buffer, self.pointer % ALIGNMENT, self.shape, self.strides, self.dtype)

    def restrided(self, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0) -> "DeviceArray":
        return DeviceArray(
            self.device, self.pointer + offset, shape, strides, self.dtype, self.owner, self.writable
        )

    def overlaps(self, other: "DeviceArray") -> bool:
        """Whether the two arrays' spans of addresses meet."""
        return self.pointer - other.pointer in self.clashes_with(other)

    def clashes_with(self, other: "DeviceArray") -> range:
        """How far from `other`'s pointer this array's would have to lie for the two to overlap."""
        own, others = self._reach(), other._reach()
        return range(others.start - own.stop + 1, others.stop - own.start)

    def get(self) -> NDArray[Any]:
        """Wait for the device, and return a numpy copy."""
        if not self.c_contiguous and self.T.c_contiguous:
            return self.T.get().T
        host = np.empty(self.shape, self.dtype)
        with ordered(self.device, [self.owner]):
            dense = self
            if not self.c_contiguous:
                dense = DeviceArray.empty(self.device, self.shape, self.dtype)
                dense.copy_from(self)
            copies.download(self.device, dense.pointer, host)
        return host

    def copy_from(self, source: "DeviceArray") -> None:
        """Queue a copy from an array of the same shape that does not overlap this one."""
        plan = Plan(self.device.properties)
        copy(plan, as_matrices(self.view(1)), as_matrices(source.view(0)))
        plan.run(self.device, [source.base_address, self.base_address, 0])

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> "DeviceArray":
        """A view, by numpy's rules for integers, slices, None and the ellipsis."""
        parts = index if isinstance(index, tuple) else (index,)
        if not all(
            type(part) in (int, slice, EllipsisType, type(None)) or isinstance(part, np.integer)
            for part in parts
        ):
            raise IndexError("A DeviceArray takes only integers, slices, None and ... as indices.")
        # numpy does the arithmetic, on a stand-in whose memory is never touched.
        stand_in = as_strided(np.empty(1, np.uint8), self.shape, self.strides, writeable=False)
        picked = stand_in[parts if ... in parts else (*parts, ...)]
        return self.restrided(picked.shape, picked.strides, picked.ctypes.data - stand_in.ctypes.data)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __complex__(self) -> complex:
        return complex(self.get())

    def __matmul__(self, other: Any) -> Any:
        return Kernel.multiply(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return Kernel.multiply(other, self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A DeviceArray cannot become a numpy array without a copy.")
        return np.asarray(self.get(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and deep copies hold the values: an address means nothing elsewhere."""
        return _restore, (self.device.name, self.get())

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.properties.emulated:
            raise AttributeError("An array on the emulator is not in GPU memory.")
        with ordered(self.device, [self.owner]):
            return {
                "version": 3,
                "shape": self.shape,
                "typestr": self.dtype.str,
                "strides": None if self.c_contiguous else self.strides,
                "data": (self.pointer if self.size else 0, not self.writable),
                "stream": 1,  # the default stream
            }

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device.name!r})"

    def _reach(self) -> range:
        """The bytes that it spans, counted from `pointer`."""
        ends = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return range(sum(min(0, end) for end in ends), sum(max(0, end) for end in ends) + self.dtype.itemsize)


def _restore(device: str, host: NDArray[Any]) -> DeviceArray:
    return DeviceArray.from_host(get_device(device), host)
