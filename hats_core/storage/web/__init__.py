"""Files on an HTTP server, which can be neither listed nor written."""
