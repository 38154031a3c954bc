"""Process management on one host: the private servers, the supervisor, the web server, Beat and workers."""
