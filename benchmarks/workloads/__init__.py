"""One module a workload. A new one needs only a module here that defines `WORKLOAD`."""
