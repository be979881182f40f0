"""Book every leg of a trip, or none."""
