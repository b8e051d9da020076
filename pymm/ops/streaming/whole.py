"""Products that need no cutting: their arrays are on the device already, or small."""

from collections.abc import Hashable

import numpy as np

from pymm.ops import planning, repeats
from pymm.ops.array import DeviceArray
from pymm.ops.interop import on_device
from pymm.ops.streaming import copies
from pymm.ops.streaming.product import Product
from pymm.ops.streaming.spans import listener

_SMALL_BYTES = 512 * 2**20  # too little to gain from overlap


def suffices(product: Product) -> bool:
    host_bytes = [each.nbytes for each in product.arrays if isinstance(each, np.ndarray)]
    # Only the pipeline notes where the time goes.
    return not host_bytes or (sum(host_bytes) <= _SMALL_BYTES and listener.get() is None)


def multiply(product: Product, key: Hashable) -> None:
    """With a `key`, the next such call takes the short way."""
    device, c, alpha, beta = product.device, product.c, product.alpha, product.beta
    host = c if isinstance(c, np.ndarray) else None
    x, y = on_device(product.a, device), on_device(product.b, device)
    z = DeviceArray.packed_like(device, host) if host is not None and beta == 0 else on_device(c, device)
    request = product._replace(a=x, b=y, c=z).request(aliased=z.overlaps(x) or z.overlaps(y))
    planning.run(request, device, [x.base_address, y.base_address, z.base_address], alpha, beta)
    if host is not None:
        copies.download(device, z.pointer, host, (product.a, product.b))

    if key is not None and (host is None or beta == 0) and planning.is_reusable(request):
        run = planning.plan_for(request).run
        repeats.remember(key, lambda bases: run(device, bases, alpha, beta), (x, y), z, host)
