"""The workbench as a Panel page, and its server."""
