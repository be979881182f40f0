"""Many requests as one batch, in which each is an ordinary run with its own receipt.

pages.py cuts the file into pages and counts the receipts, and item_runs.py starts one item's run
and watches it. Requests stay in S3: no state of the batch machine holds one.
"""
