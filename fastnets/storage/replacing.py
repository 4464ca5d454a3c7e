"""Replaces a file in one step, so that a failure leaves the old one whole."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_DRAFT = ".fastnets-{}.tmp"


@contextmanager
def replacing(given: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft in the same folder, which takes the place, the owner and the mode of the file."""
    path = Path(given).resolve()
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot save to {given}: it is a folder or a device.")
    try:
        _remove_abandoned_drafts(path.parent)
        with _draft_in(path.parent) as (draft, file):
            if path.exists():
                _copy_permissions(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # It renames no open file.
                file.close()
            draft.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(given)) from None


@contextmanager
def _draft_in(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """It is locked while it is open, which ends with the process, however that ends."""
    while True:
        draft = folder / _DRAFT.format(uuid.uuid4().hex)
        try:
            with draft.open("xb") as file:
                if sys.platform != "win32":
                    with suppress(OSError):  # Without locks, no draft is taken for abandoned.
                        fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # Else another save came between the opening and the lock.
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFT.format("*")):
        with suppress(OSError):
            if sys.platform == "win32":  # It removes no open file.
                draft.unlink()
            elif draft.is_file():
                with draft.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    draft.unlink()


def _copy_permissions(path: Path, draft: Path) -> None:
    if sys.platform != "win32":
        status = path.stat()
        for owner in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(draft, *owner)
    shutil.copymode(path, draft)
