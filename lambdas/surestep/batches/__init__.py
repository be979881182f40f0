"""Many requests as one batch, in which each is an ordinary run with its own receipt.

plan.py checks the file and cuts it into pages, items.py starts one item's run and watches it, and
summary.py counts the receipts. Requests stay in S3: no state of the batch machine holds one.
"""
