"""What a run records about the agents that it starts from."""

from headstart import storage


class SourceRecord(storage.Frozen):
    path: str
    digest: str


def record_source(path: str, digest: str) -> SourceRecord:
    return SourceRecord(path=path, digest=digest)
