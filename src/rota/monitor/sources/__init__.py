"""The kinds of cluster that can be watched. Each gives the same rows."""
