"""The workbench with Python behind it, in Jupyter and Panel alike: its controls, reruns and searches."""
