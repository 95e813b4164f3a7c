"""MONAI Deploy operators, each a thin wrapper of one library step."""
