"""Tuning of msgspec structs that are modified on the hot path."""

from msgspec import Struct


def enable_slot_assignment[StructType: type[Struct]](struct_type: StructType) -> StructType:
    """Class decorator that makes assigning a field about seven times cheaper.

    `Struct.__setattr__` only updates garbage collector tracking, which a struct with `gc=False` does not need, but
    it prevents the interpreter from specializing the assignment.
    """
    config = struct_type.__struct_config__
    if config.gc or config.frozen:
        raise TypeError(f"{struct_type.__name__} must have gc=False and frozen=False")
    # The two methods share one type slot, so both must be replaced.
    for name in ("__setattr__", "__delattr__"):
        setattr(struct_type, name, getattr(object, name))
    return struct_type
