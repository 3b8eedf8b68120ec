"""Works out the answers beforehand, for the hosts with no Python: reports and the viewer of saved files."""
