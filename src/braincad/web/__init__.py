"""The local viewer: a web server on the loopback interface, and the page that it serves."""
