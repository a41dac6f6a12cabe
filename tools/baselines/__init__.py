"""What stock libraries achieve on the suites. Each module also runs as a script."""
