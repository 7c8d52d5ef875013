"""Keeping BLAS to one thread for small matrices, where its spinning workers only take cores from XLA."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_MIN_THREADED_PRODUCTS = 10**9
_lock = threading.Lock()
_active_limits: list[Any] = []


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads(product_count: int) -> Iterator[None]:
    """Use one thread, unless a single matrix operation has a very large `product_count`.

    The limit is process-wide, so the last of any concurrent analyses to finish lifts it.
    """
    if product_count > _MIN_THREADED_PRODUCTS:
        yield
        return
    with _lock:
        _active_limits.append(_active_limits[0] if _active_limits else _get_blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _active_limits.pop()
            if not _active_limits:
                limit.restore_original_limits()
