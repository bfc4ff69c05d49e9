"""The dashboard, REST and metrics. It holds no state, and asks the controller as its visitor."""
