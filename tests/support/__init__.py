"""Generated surveys, and plain ways to build and read them, for the tests of the builds."""
