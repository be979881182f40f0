"""The reference app's three workflows, each with its grants. `app.py` puts them into stacks.

The `app.py` here is a link to the one at the repository's root. A wheel holds it as a file, so an
installed Surestep runs the same app offline.
"""
