"""Pipebeat and its peers, behind one interface, each on a fresh PostgreSQL with fsync on."""
