"""The workbench: one controller and one set of views, shown in Jupyter, in Panel or in a report."""
