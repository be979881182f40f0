"""All that the engine does with Strands: it runs agents, and makes tools into effects."""
