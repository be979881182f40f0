"""Lambda entry points: each parses its event, makes one call and returns."""

import logging

from surestep.observability import logger

# The engine, Strands and a workflow's own code use plain logging, which Lambda would print as text.
# This makes their lines JSON with the run id, like ours.
logging.getLogger().handlers = [logger.registered_handler]
logging.getLogger(logger.name).propagate = False
logging.getLogger("surestep.engine").setLevel(logger.log_level)
