"""A synthetic log of two hours, with a short outage in one service. No real system wrote it.

python -m surestep_reference.incident.sample > examples/sources/payments.log
"""

import json
import random
from datetime import datetime, timedelta

SERVICES = ("checkout", "card-gateway", "ledger", "fraud-check", "notifier")
START = datetime(2030, 3, 1, 13)
OUTAGE_MINUTES = 6

_ROUTINE = ("request completed", "cache refreshed", "retry succeeded after ERROR from peer")
_OUTAGE = ("connection pool exhausted", "upstream timed out after 5000 ms")


def sample_log(service: str = "card-gateway", at: str = "14:07") -> str:
    """The same arguments always give the same text. `at` is from 13:00 to 14:54."""
    # Only random() is promised to stay the same across Python versions.
    chance = random.Random(0).random
    begins = datetime.fromisoformat(f"{START:%F}T{at}")
    lines: list[str] = []
    for second in range(0, 7200, 4):
        now = START + timedelta(seconds=second)
        writer, luck = SERVICES[int(chance() * len(SERVICES))], chance()
        entries = [("INFO", writer, _ROUTINE[int(chance() * len(_ROUTINE))])]
        if luck < 0.06:
            # Over the two hours these outnumber the outage, so the largest total is a false lead.
            entries = [("ERROR", "notifier", "mailbox unavailable")]
        elif luck < 0.12:
            entries = [("WARNING", writer, "slow response")]
        if begins <= now < begins + timedelta(minutes=OUTAGE_MINUTES):
            entries.append(("ERROR", service, _OUTAGE[luck < 0.4]))
        for level, name, message in entries:
            entry = {"timestamp": f"{now:%FT%T}Z", "level": level, "service": name}
            lines.append(json.dumps(entry | {"message": message, "request": f"r{len(lines):05}"}))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(sample_log(), end="")
