"""The workbench's views, and the hosts that show them."""
