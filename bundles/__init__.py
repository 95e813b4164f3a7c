"""The shipped MONAI bundles, one folder each."""
