"""The job of `surestep_lab.hard` on DBOS and on the Lambda durable SDK, and how each is measured.

The `*_saga.py` and `*_read_back.py` files are what a user would write. The `*_host.py` files
start each engine, and bring it back after a crash.
"""

import os

# DBOS reads these as it is imported, and they could point it at its cloud or at a real database.
for name in [name for name in os.environ if name.startswith("DBOS_")]:
    del os.environ[name]
