"""`surestep batch`: reading a file of requests, following the batch, and writing its results."""
