"""Functions of plain values, from users, tools and models: as JSON, as digests, and as errors."""
