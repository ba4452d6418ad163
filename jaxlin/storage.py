"""`save` and `load`: a versioned `.npz` file with no pickle in it."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import ZipFile

import numpy as np

from jaxlin import encoding
from jaxlin.losses import Loss

VERSION = 1
HEADER = "jaxlin"


def save(path: str | os.PathLike[str], obj: Any) -> None:
    """Writes a `Model`, `QuadraticModel`, `Scaler` or `Sweep` to exactly `path`.

    The file appears whole or not at all: a failure leaves any earlier one as it was.
    """
    if type(obj) not in encoding.RESULTS:
        raise TypeError(
            f"save(path, obj) takes a model, a scaler or a sweep, not a {type(obj).__name__}. "
            "An estimator holds one as model_ or sweep_."
        )
    arrays: dict[str, Any] = {}
    header = {"version": VERSION, "object": encoding.encode(obj, "", arrays)}
    arrays[HEADER] = np.array(json.dumps(header).encode())
    # Beside the file that any link points to, as a rename is atomic only within one file system.
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _read(archive: ZipFile, custom: Callable[[Loss], Loss]) -> Any:
    def array(name: str) -> np.ndarray:
        # Reading a whole entry checks its CRC before NumPy trusts the shape in it.
        return np.lib.format.read_array(BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

    header = json.loads(array(HEADER).item())
    if header["version"] > VERSION:
        raise encoding.NewerFormat(f"format version {header['version']}, not {VERSION}")
    result = encoding.decode(header["object"], array, custom)
    if type(result) not in encoding.RESULTS:
        raise ValueError("it holds no result")
    return result


def load(path: str | os.PathLike[str], *, loss: Loss | None = None) -> Any:
    """What `save` wrote, with NumPy arrays. It runs no code from the file.

    A file cannot hold functions: `loss` gives back the `Loss` that a model was fitted with.
    """
    if loss is not None and not isinstance(loss, Loss):
        raise TypeError(f"loss must be the jl.Loss that the model was fitted with, not {loss!r}.")
    links: set[bool] = set()

    def custom(placeholder: Loss) -> Loss:
        links.add(placeholder.inverse_link is not None)
        return loss or placeholder

    with open(path, "rb") as file:
        try:
            with ZipFile(file) as archive:
                result = _read(archive, custom)
        except encoding.NewerFormat as error:
            raise ValueError(f"{path} is from a newer jaxlin ({error}). Upgrade jaxlin.") from None
        except (ImportError, MemoryError):
            raise
        # Damage surfaces as a dozen kinds of error, from zipfile, zlib, json and NumPy.
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or was not written by jl.save ({type(error).__name__}: "
                f"{error}). Copy or save it again."
            ) from error
    if loss is not None and not links:
        raise ValueError(f"{path} holds nothing fitted with a jl.Loss. Drop loss=.")
    if loss is not None and links != {loss.inverse_link is not None}:
        raise ValueError(
            f"{path} was fitted with{'out' * (True not in links)} an inverse_link, unlike loss. "
            "Pass the jl.Loss of the fit."
        )
    return result
