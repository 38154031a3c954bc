"""Pages for workers, connections, pools, calendars, users, sharing, tokens, the audit log and the inbox."""
