"""Short digests that tell whether two runs saw the same data."""

import hashlib
import zlib

import numpy as np
from torch import Tensor


def checksums(fields: Tensor) -> np.ndarray:
    """One for each entry along the first axis."""
    return np.array(
        [zlib.crc32(np.ascontiguousarray(field).data) for field in fields.numpy()], np.uint32
    )


def fingerprint(*parts: object, simulated: bool = False) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return "simulated-" * simulated + digest.hexdigest()[:16]
