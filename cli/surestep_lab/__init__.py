"""The laptop's side of the reference workflows: the demo, and experiments on them."""
