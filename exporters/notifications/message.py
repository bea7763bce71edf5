"""The content of one webhook request."""

from msgspec import Struct

from exporters.notifications.notices import Notice, compute_digest


class Message(Struct, kw_only=True):
    """The outbox stores its field names: a change needs a new outbox version."""

    id: str
    grouping: str
    """The name of the group that the notices were queued in."""
    time: float
    count: int
    """The number of notices that the message reports."""
    notices: list[Notice]
    """All notices for `json`. For grouped formats a sample, ordered by descending severity and then newest first."""
    merged: list[Message] = []
    """For chat, the messages of other groups about the same traces, which are posted as part of this one."""

    @property
    def total_count(self) -> int:
        return self.count + sum(message.count for message in self.merged)

    @property
    def is_retraction(self) -> bool:
        return self.notices[0].role == "withdrawal"


def create_message(group: str, notices: list[Notice], count: int, now: float) -> Message:
    content = [(notice.subject, notice.level, notice.alert_key, notice.trace_id, notice.time) for notice in notices]
    message_id = f"msg_{compute_digest(group, count, content)}"
    return Message(id=message_id, grouping=group, time=now, count=count, notices=notices)
