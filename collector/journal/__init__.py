"""The write-ahead log of one pipeline, which is also the queue of each of its exporters.

Invariants:

- Records are only appended. A position is a byte offset that never repeats, across files and restarts.
- `sync` returns once every record appended before it is on disk. Nothing is acknowledged or exported before that.
- A record's checksum covers its position, so stale or foreign bytes are never decoded as a record.
- Corruption loses only the affected records: reading resumes at the next valid one, and logs the skipped range.
- A segment is never written again by a later process, and is deleted only once every reader has passed it.
"""

from collector.journal.cursor import Cursor
from collector.journal.journal import Journal
from collector.journal.record import JournalOffset, Record, Step

__all__ = ["Cursor", "Journal", "JournalOffset", "Record", "Step"]
