"""A process's resource limits as one comparable value."""

import resource

_COUNT = 16  # RLIM_NLIMITS


def current() -> bytes:
    return b" ".join([b"%d %d" % resource.getrlimit(which) for which in range(_COUNT)])


def changes_for(limits: bytes) -> list[tuple[int, tuple[int, int]]]:
    """What to set in order to have another process's limits, as far as our hard limits allow."""
    changes = []
    values = [int(value) % 2**64 for value in limits.split()]  # Unlimited, -1, becomes the highest.
    for which, wanted in enumerate(zip(values[::2], values[1::2], strict=True)):
        own, ceiling = (value % 2**64 for value in resource.getrlimit(which))
        if which == resource.RLIMIT_MEMLOCK and own >= 2**63:
            continue  # The site has lifted it for RDMA, which a login's small limit would break.
        soft, hard = (min(value, ceiling) for value in wanted)
        if (soft, hard) != (own, ceiling):
            changes.append((which, (soft if soft < 2**63 else -1, hard if hard < 2**63 else -1)))
    return changes
