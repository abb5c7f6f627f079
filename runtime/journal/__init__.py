"""The journal and the home that holds it."""
