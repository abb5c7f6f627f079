"""The four actors, their mailboxes and the two hosts. The only package that imports Ray."""
