"""The evidence that goes with every CT: a page, and a one-page PDF."""
