"""Generated stand-ins for patients, for the demo and the tests."""
