"""Planning a sweep, running it on workers, and keeping its records."""
