"""Change the reference of a monitor while the service runs.

Redis is the registry: it says which version each monitor serves, and holds the monitor's latest deployment. The
repository holds the versions' files, and a version that appears there is imported as a deployment. `operations`
submits deployments, `transitions` decides what to do next, and the reconciler does it. Only jobs need torch.
"""
