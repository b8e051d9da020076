"""Turns whatever users hold into a `DeviceArray`, and gives results back in the same kind."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pymm.devices import DeviceLike, get_device
from pymm.devices.base import Device
from pymm.kernels.elements import element_dtype
from pymm.ops import dlpack
from pymm.ops.array import DeviceArray
from pymm.ops.ordering import Producer
from pymm.ops.streaming.overlap import overlap_on_host
from pymm.problem import BFLOAT16, DType, dense_strides

if TYPE_CHECKING:
    from pymm.devices.gpu.device import Gpu

Operand = DeviceArray | NDArray[Any]


def asarray(x: Any, device: DeviceLike = None) -> DeviceArray:
    """`x` as a `DeviceArray`. Host data is uploaded; a GPU array is wrapped with no copy."""
    operand = as_operand(x)
    return on_device(operand, common_device([operand], device))


def as_operand(x: Any, *, written: bool = False) -> Operand:
    """A `DeviceArray` for data that is on a device, and a numpy array for the rest."""
    if isinstance(x, DeviceArray) or type(x) is np.ndarray:
        return x
    if _is_instance(x, "torch", "Tensor") and x.is_cuda:
        return _wrap_tensor(x, written)
    if interface := getattr(x, "__cuda_array_interface__", None):
        return _wrap_interface(x, interface)
    if dlpack.is_on_gpu(x):
        return _wrap_dlpack(x)
    if isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
        raise TypeError("pymm would ignore this array's mask. Pass array.filled(value).")
    if written and not isinstance(x, np.ndarray):
        raise TypeError(f"out must be a numpy array or a GPU array, not {type(x).__name__}.")
    return np.asarray(x)


def writable_operand(given: Any) -> Operand:
    out = as_operand(given, written=True)
    if not (out.writable if isinstance(out, DeviceArray) else out.flags.writeable):
        raise ValueError("out is read-only.")
    if out.size and any(size > 1 and not step for size, step in zip(out.shape, out.strides, strict=True)):
        raise ValueError("out is broadcast, so several results would share one element.")
    return out


def on_device(operand: Operand, device: Device) -> DeviceArray:
    return operand if isinstance(operand, DeviceArray) else DeviceArray.from_host(device, operand)


def overlap(x: Operand, y: Operand) -> bool:
    if isinstance(x, DeviceArray) or isinstance(y, DeviceArray):
        return isinstance(x, DeviceArray) and isinstance(y, DeviceArray) and x.overlaps(y)
    return overlap_on_host(x, y)


def common_device(operands: list[Operand], requested: DeviceLike) -> Device:
    """The device that holds the operands, or else the one asked for."""
    devices = {each.device for each in operands if isinstance(each, DeviceArray)}
    if not devices or requested not in (None, "auto"):
        devices.add(get_device(requested))
    if len(devices) > 1:
        names = " and ".join(sorted(each.name for each in devices))
        raise ValueError(
            f"This call involves both {names}. Move an array with pymm.asarray(x.get(), device)."
        )
    return devices.pop()


def models_among(given: Sequence[Any], operands: Sequence[Operand]) -> list[Any]:
    """The arguments that are on a device, and so decide what kind of array the result is."""
    return [each for each, operand in zip(given, operands, strict=True) if isinstance(operand, DeviceArray)]


def new_result(
    models: Sequence[Any], device: Device, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
) -> Any:
    """A dense array on the device, from the first model's library unless one of them is pymm's own."""
    foreign = models and not any(isinstance(model, DeviceArray) for model in models)
    result = _empty_of_kind(models[0], shape, dtype) if foreign else None
    if result is None:
        result = DeviceArray.empty(device, shape, dtype)
    row_major = strides == dense_strides(shape, dtype.itemsize)
    return result if row_major else restrided_of_kind(result, shape, strides)


def scalar_if_0d(result: Any) -> Any:
    return result[()] if type(result) is np.ndarray and not result.shape else result


def _empty_of_kind(model: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """A new array from the library that made `model`, or None if that is not one that pymm knows."""
    if _is_instance(model, "torch", "Tensor") and model.is_cuda:
        return model.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
    if _is_instance(model, "cupy", "ndarray"):
        with model.device:
            return sys.modules["cupy"].empty(shape, dtype)
    if _is_instance(model, "pycuda.gpuarray", "GPUArray"):
        return type(model)(shape, dtype, model.allocator)
    return None


def restrided_of_kind(x: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """A view of `x` from the library that made it, or a `DeviceArray` if pymm does not know that one."""
    operand = as_operand(x)
    if isinstance(operand, np.ndarray):
        return as_strided(operand, shape, strides)
    if _is_instance(x, "torch", "Tensor"):
        tensor = cast(Producer, operand.owner).array  # with any pending conjugation done
        return tensor.as_strided(shape, [stride // operand.dtype.itemsize for stride in strides])
    if _is_instance(x, "cupy", "ndarray"):
        return sys.modules["cupy"].ndarray(shape, x.dtype, x.data, strides)
    if _is_instance(x, "pycuda.gpuarray", "GPUArray"):
        return type(x)(shape, x.dtype, x.allocator, base=x, gpudata=x.gpudata, strides=strides)
    return operand.restrided(shape, strides)


def _is_instance(x: Any, module: str, name: str) -> bool:
    """Without importing the library: if nobody has, `x` is not its array."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def _wrap_tensor(tensor: Any, written: bool) -> DeviceArray:
    # Its __cuda_array_interface__ has no name for bfloat16, no stream, and no sign of a pending conjugation.
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            "pymm does not record gradients, and this tensor requires them. Pass tensor.detach()."
        )
    if tensor.is_conj() or tensor.is_neg():
        if written:
            raise ValueError("out is a lazily conjugated or negated tensor. Pass a plain one.")
        tensor = tensor.resolve_conj().resolve_neg()
    dtype = element_dtype(str(tensor.dtype).removeprefix("torch."))
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    device = get_device(f"gpu:{tensor.device.index}")
    owner = Producer(tensor, _torch_stream, other_context=0)
    return DeviceArray(device, tensor.data_ptr(), tuple(tensor.shape), strides, dtype, owner)


def _wrap_interface(array: Any, interface: dict[str, Any]) -> DeviceArray:
    if interface.get("mask") is not None:
        raise TypeError("pymm would ignore this GPU array's mask. Pass a plain array.")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and getattr(array, "dtype", None) == BFLOAT16:
        dtype = BFLOAT16
    if element_dtype(dtype) != dtype:
        raise TypeError(f"A GPU array must be in the GPU's byte order, and this one is {dtype.str}.")
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    pointer, read_only = interface["data"]

    gpu, context = cast("Gpu", get_device("gpu")), 0
    if pointer:
        from pymm.devices.gpu.foreign import locate

        ordinal, context = locate(int(pointer))
        gpu = cast("Gpu", get_device(f"gpu:{ordinal}"))
    owner = Producer(array, _interface_stream, 0 if context == gpu.context.handle else context)
    return DeviceArray(gpu, int(pointer or 0), shape, strides, dtype, owner, writable=not read_only)


def _wrap_dlpack(array: Any) -> DeviceArray:
    capsule, ordinal, pointer, shape, strides, dtype = dlpack.export(array)
    owner = Producer((array, capsule), _dlpack_stream, other_context=0)
    return DeviceArray(get_device(f"gpu:{ordinal}"), pointer, shape, strides, dtype, owner)


def _dlpack_stream(held: tuple[Any, object]) -> int:
    dlpack.export(held[0])  # DLPack does not name its stream, but each export orders ours after it
    return 0


def _torch_stream(tensor: Any) -> int:
    return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)


def _interface_stream(array: Any) -> int:
    return int(array.__cuda_array_interface__.get("stream") or 0)
