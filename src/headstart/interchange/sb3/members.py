"""Reading from a zip that someone else made, within limits."""

import io
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from headstart import storage
from headstart.machine import check_memory

MOST_WEIGHT_BYTES = 1_000_000_000  # of the online and the target network: 125 million parameters each
MOST_MEMBERS = 10_000
_COPIES = 3  # as read, as tensors, and as a network
_DIRECTORY_ENTRY = b"PK\x01\x02"


def read_member(archive: ZipFile, name: str, limit: int) -> bytes:
    """Decompress no more than the size that the member declares. If it holds more, its checksum fails."""
    member = archive.getinfo(name)
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile inflates the others without a bound
        raise ValueError(f"{name} is neither stored nor deflated")
    check_fits(f"{name} in {archive.filename}", member.file_size, limit)
    with archive.open(member) as file:
        return file.read(member.file_size)


def inner_zip(archive: ZipFile, name: str) -> ZipFile:
    content = read_member(archive, name, MOST_WEIGHT_BYTES)
    if content.count(_DIRECTORY_ENTRY) > MOST_MEMBERS:  # opening it lists them all
        raise ValueError(f"{name} has more than {MOST_MEMBERS:,} members")
    inner = ZipFile(io.BytesIO(content))
    inner.filename = archive.filename  # for messages
    return inner


def check_fits(what: str, size: int, limit: int) -> None:
    storage.check_size(what, size, limit)
    check_memory(_COPIES * size, f"Reading {what}")
