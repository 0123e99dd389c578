"""Check and repair the private Redis's append-only file while the server is not running."""

import logging
import mmap
import os
import shutil
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

_ROOM_BYTES = 8 << 20  # This is twice the largest write, which is one piece of a large request.
_BLOCK_BYTES = 1 << 16


def cut_torn_end(folder: Path) -> None:
    """Cut off a command or transaction that a crash left incomplete. Redis had not acknowledged it.

    Redis would cut off only the last command, and leave its transaction open to swallow later writes. Damage anywhere
    else is left alone, and Redis then refuses to start; `redis-check-aof --fix` would drop all that follows it.
    """
    if (path := newest_part(folder)) is None or (size := path.stat().st_size) == 0:
        return
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                length = _complete_length(content)
            except ValueError:
                return
        if length < size:
            log.warning("cut %d bytes of an unfinished write off the end of %s", size - length, path)
            file.truncate(length)
            os.fsync(file.fileno())


def disk_fault(folder: Path) -> str | None:
    """Return why the append-only file cannot grow, or None if it can. A trial write also finds quotas and limits."""
    try:
        newest = newest_part(folder)
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.seek(newest.stat().st_size if newest else 0)  # This finds a limit on the size of one file.
            trial.write(bytes(min(_ROOM_BYTES, shutil.disk_usage(folder).total // 4)))
    except OSError as error:
        return f"the disk that holds {folder} is full, or cannot be written to ({error.strerror})"
    return None


def newest_part(folder: Path) -> Path | None:
    """Find the file that Redis appends to. Each line of the manifest is like `file NAME seq 3 type i`."""
    manifest = folder / "appendonlydir" / "appendonly.aof.manifest"
    lines = map(str.split, manifest.read_text().splitlines() if manifest.exists() else ())
    entries = (dict(zip(words[::2], words[1::2], strict=False)) for words in lines)
    names = [entry["file"] for entry in entries if entry.get("type") == "i"]
    return manifest.with_name(names[-1]) if names else None


def _complete_length(content: mmap.mmap) -> int:
    """Return the length of the complete commands and transactions. Raise ValueError at anything that is neither."""
    end = len(content)
    while end and content[end - 1] == 0:  # After a power cut, a file can end in blocks that were never written.
        start = max(0, end - _BLOCK_BYTES)
        end = start + len(content[start:end].rstrip(b"\0"))

    def read_header(position: int, mark: bytes) -> tuple[int, int]:
        """Return the number in a line like `$5`, and where the next line starts."""
        if (stop := content.find(b"\r\n", position, end)) < 0:
            raise EOFError
        if content[position : position + 1] != mark or (number := int(content[position + 1 : stop])) < 0:
            raise ValueError
        return number, stop + 2

    complete, position, in_transaction = 0, 0, False
    try:
        while position < end:
            words, position = read_header(position, b"*")
            for _ in range(words):
                length, start = read_header(position, b"$")
                if (position := start + length + 2) > end:
                    raise EOFError
            if words == 1 and (command := content[start : start + length].upper()) in (b"MULTI", b"EXEC"):
                in_transaction = command == b"MULTI"
            if not in_transaction:
                complete = position
    except EOFError:
        pass
    return complete
