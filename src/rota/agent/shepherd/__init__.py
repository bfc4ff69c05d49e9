"""A small process that runs one step at a time and outlives the agent and the controller.

It is the subreaper of the step's processes, so none can slip away, and it keeps the exit on disk.
It imports only the lightest of the standard library, and all of it at start.
"""
