"""The caller's side of a command. Scripts run these in loops, so they import almost nothing."""
