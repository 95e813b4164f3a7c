"""Real radiographs. A film is one whose grey levels are not thickness, and whose geometry may be unknown."""
