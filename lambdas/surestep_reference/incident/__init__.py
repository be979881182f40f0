"""An incident report from logs, published only when code has checked its evidence."""
