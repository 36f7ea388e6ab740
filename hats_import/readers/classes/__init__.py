"""The reader classes that scripts name."""
