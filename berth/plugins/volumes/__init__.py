"""The four volume plugins, the records that they read, and the one volume binder."""
