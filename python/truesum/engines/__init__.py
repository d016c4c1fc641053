"""The plugins that inference engines load through entry points."""
