"""Which jobs waste the cluster: reading clusters, judging jobs, and showing both."""
