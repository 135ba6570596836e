"""Workers on Ray. Only `cluster` may be imported before `cluster.connect` has been called."""
