"""One call to a tool or a model: sending its attempts, granting their claims, and reading their results."""
