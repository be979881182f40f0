"""What code can know of payloads without loading all that parses and queries them."""

# The prefix in S3. What is stored under it expires by a lifecycle rule.
PAYLOADS = "payloads/"
# An object passes through /tmp, where a Lambda has 512 MB by default.
MAX_BYTES = 400_000_000
# The one field of a record that is not an object.
VALUE = "value"
