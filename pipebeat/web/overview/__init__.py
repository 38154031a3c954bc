"""Pages across projects: the dashboard and the dependency graph."""
