"""A support agent over a table of orders. Start with workflow.py."""
