"""Workers on Ray.

`cluster`, `shares` and `shipping` can be imported without Ray. The rest come after `cluster.connect`.
"""
